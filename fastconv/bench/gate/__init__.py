"""The regression gate: does one revision run the tracked cases slower than another?"""
