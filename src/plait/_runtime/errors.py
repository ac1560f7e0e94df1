"""The error of the machinery that runs users' functions, as opposed to the functions' own."""


class WorkerError(RuntimeError):
    """A worker died, or could not be given its work. No element is at fault, so `ignore_errors` lets it through."""
