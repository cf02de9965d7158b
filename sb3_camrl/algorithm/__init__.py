"""SB3's face on the parts: settings, `learn`, `predict`, `save` and the callbacks."""
