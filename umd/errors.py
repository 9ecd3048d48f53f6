"""How a job's failure reaches the program that launched it."""


class JobError(RuntimeError):
    """A job faulted, hung, or was lost in a reset. The message says what the device saw.

    The stream that it ran on is dead from then on. Other streams, and all buffers, are unharmed.
    """
