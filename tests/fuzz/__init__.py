"""Coverage-guided fuzzing of the parsers, with the extra `fuzz`: python -m tests.fuzz TARGET [SECONDS]"""
