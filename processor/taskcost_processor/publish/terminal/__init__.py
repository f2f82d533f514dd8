"""The API's answers as text for a terminal."""
