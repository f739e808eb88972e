"""What speculation's tables mean, for the delta rule and the convolution alike."""


def row(given, name, sequence, default):
    return given[name][sequence].tolist() if name in given else default


def follow(given, sequence, length, initial, take):
    """Returns position -> (output, state), and the final state. take(token, state) gives a pair."""
    parents = row(given, "verify_parents", sequence, None)
    tokens = row(given, "token_indices", sequence, range(length))
    count = min(row(given, "token_counts", sequence, length), length, len(parents or tokens))
    taken, state = {}, initial
    for position in range(count):
        if parents:
            state = taken[parents[position]][1] if 0 <= parents[position] < position else initial
        if 0 <= tokens[position] < length:
            _, state = taken[position] = take(tokens[position], state)
    return taken, state


def kept(given, sequence, taken):
    """The writes to the buffer of intermediate states: (row, step) -> state."""
    if "intermediate_states_buffer" not in given:
        return {}
    rows, steps = given["intermediate_states_buffer"].shape[:2]
    own = row(given, "intermediate_state_indices", sequence, sequence)
    return {(own, t): state for t, (_, state) in taken.items() if 0 <= own < rows and t < steps}
