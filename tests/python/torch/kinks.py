"""For comparing the gradients of large networks that have ReLUs or maximum pools."""

DRAWS = 5


def holds_on_some_draw(check):
    """Calls `check(0)`, `check(1)` and so on, each with other data, until one passes.

    Among many inputs of a ReLU, one may round to the other side of zero than it does in PyTorch,
    which moves all earlier gradients by far more than the tolerance. Which data that happens to
    depends on the processor. A fault, in contrast, shows on every draw.
    """
    for draw in range(DRAWS - 1):
        try:
            return check(draw)
        except AssertionError:
            continue
    return check(DRAWS - 1)
