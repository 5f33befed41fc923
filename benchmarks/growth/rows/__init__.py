"""The rows of the recipe `growth`, one in each module."""
