"""What does each feature gain?"""
