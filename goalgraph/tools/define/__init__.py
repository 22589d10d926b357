"""What a tool is: its function, options, arguments and result values."""
