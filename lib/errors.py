"""The one error that users see without a traceback."""


class StudyError(Exception):
    """Bad input or an invalid experiment. The message names the cause."""
