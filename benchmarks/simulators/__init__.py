"""Are the suites' tasks the official ones?"""
