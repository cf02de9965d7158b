"""Does a long run survive?"""
