"""How well does it learn, against other methods?"""
