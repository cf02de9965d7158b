"""Ravens' table-top tasks, on the code and assets of the user's checkout."""
