"""The clients that send requests to model servers, and the code that they share."""
