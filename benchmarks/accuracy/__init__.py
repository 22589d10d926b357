"""How often goalgraph gets questions right, beside one plain ReAct agent with the same model and tools."""
