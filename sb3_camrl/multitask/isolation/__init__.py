"""Tasks whose envs run in processes of their own."""
