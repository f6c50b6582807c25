# Counts, sums, means and extremes of ints and floats, as state of a fixed width. A value that does
# not fit, such as a Decimal or an int that would overflow, is left for Python, and so are all that
# follow it. Python then gets the state as one more value before those.

cdef enum FoldKind:
    COUNT, SUM, MEAN, MIN, MAX

cdef tuple FOLD_NAMES = ("count", "sum", "mean", "min", "max")

cdef enum:
    NOTHING, WHOLE, REAL
    MOST_FOLDS = 64

cdef union Number:
    int64_t whole
    double real

cdef packed struct State:
    Number number
    Number extra  # a mean's count, or what rounding has taken from a sum
    uint8_t holds

cdef bint SUMS_ARE_COMPENSATED = sys.version_info >= (3, 12)  # as those of Python's `sum` are


cdef inline bint add_whole(State* state, int64_t number) noexcept:
    cdef int64_t total = <int64_t>(<uint64_t>state.number.whole + <uint64_t>number)
    if (state.number.whole ^ total) & (number ^ total) < 0:
        return False
    state.number.whole, state.holds = total, WHOLE
    return True


cdef inline void add_real(State* state, double number, FoldKind kind) noexcept:
    cdef double before = state.number.real if state.holds == REAL else <double>state.number.whole
    cdef double total = before + number
    if SUMS_ARE_COMPENSATED and kind == SUM and state.holds == REAL:
        if fabs(before) >= fabs(number):
            state.extra.real += (before - total) + number
        else:
            state.extra.real += (number - total) + before
    state.number.real, state.holds = total, REAL


cdef inline int fold_extreme(State* state, FoldKind kind, Reader* reader) except -1:
    """For min and max: of equal values the first stays, and a NaN gives way to what follows."""
    cdef int64_t whole
    cdef double real, best = state.number.real
    cdef uint8_t tag = peek(reader)
    if kind_of(tag) == INTS and state.holds != REAL:
        whole = read_int(reader)
        if state.holds and kind == MIN:
            whole = min(whole, state.number.whole)
        elif state.holds:
            whole = max(whole, state.number.whole)
        state.number.whole, state.holds = whole, WHOLE
        return 1
    if tag == VALUE_FLOAT and state.holds != WHOLE:
        real = read_float(reader)
        if not state.holds or isnan(best) or (real < best if kind == MIN else real > best):
            state.number.real, state.holds = real, REAL
        return 1
    return 0


cdef inline int fold_one(State* state, FoldKind kind, Reader* reader) except -1:
    """Return 0, with the state as it was, if the value is one for Python."""
    if kind <= SUM and state.holds != REAL and peek(reader) >= SMALL_INT:
        return add_whole(state, take(reader, 1)[0] - SMALL_INT)
    return fold_other(state, kind, reader)


cdef int fold_other(State* state, FoldKind kind, Reader* reader) except -1:
    cdef uint8_t tag = peek(reader)
    cdef int64_t whole
    if tag == VALUE_NONE and kind != COUNT:
        reader.at += 1
        return 1
    if kind >= MIN:
        return fold_extreme(state, kind, reader)
    if tag >= SMALL_INT or tag == VALUE_INT:
        whole = read_int(reader)
    elif tag in (VALUE_FALSE, VALUE_TRUE):
        whole = take(reader, 1)[0] == VALUE_TRUE
    elif tag == VALUE_FLOAT and kind != COUNT:
        add_real(state, read_float(reader), kind)
        state.extra.whole += kind == MEAN
        return 1
    else:
        return fold_mean_so_far(state, reader) if tag == VALUE_LIST and kind == MEAN else 0
    if state.holds == REAL:
        add_real(state, whole, kind)
    elif not add_whole(state, whole):
        return 0
    state.extra.whole += kind == MEAN
    return 1


cdef int fold_mean_so_far(State* state, Reader* reader) except -1:
    """The list of a total and a count, which stands for several values."""
    cdef int64_t count = state.extra.whole
    if take(reader, 2)[1] != 2 or peek(reader) == VALUE_LIST or not fold_one(state, MEAN, reader):
        return 0
    state.extra.whole = count + read_int(reader)
    return 1


cdef int put_number(Bytes* out, const State* state, FoldKind kind) except -1:
    if state.holds == NOTHING:
        return put_byte(out, VALUE_NONE)
    if state.holds == WHOLE:
        return put_int(out, state.number.whole)
    if kind == SUM and state.extra.real and isfinite(state.extra.real):
        return put_float(out, state.number.real + state.extra.real)
    return put_float(out, state.number.real)


cdef int put_result(Bytes* out, const State* state, FoldKind kind) except -1:
    """Return 0 if only Python can work it out exactly."""
    if kind <= SUM and state.holds == NOTHING:
        put_int(out, 0)
    elif kind != MEAN or state.holds == NOTHING:
        put_number(out, state, kind)
    elif state.holds == REAL:
        put_float(out, state.number.real / state.extra.whole)
    elif -(<int64_t>1 << 53) <= state.number.whole <= <int64_t>1 << 53:
        put_float(out, <double>state.number.whole / state.extra.whole)
    else:
        return 0
    return 1


@cython.final
cdef class Folding(StandIn):
    cdef FoldKind[MOST_FOLDS] kinds
    cdef size_t count
    cdef bint in_tuples, gives_items
    cdef list key_names, names  # encoded
    cdef bint spreads_key

    def __init__(self, hook, kinds, *, in_tuples=False, gives_items=False, names=(), key_names=()):
        self.hook, self.count = hook, len(kinds)
        if not 1 <= self.count <= (MOST_FOLDS if in_tuples else 1):
            raise ValueError("there are too many aggregates to fold")
        for number, kind in enumerate(kinds):
            self.kinds[number] = <FoldKind><int>FOLD_NAMES.index(kind)
        self.in_tuples, self.gives_items = in_tuples, gives_items
        self.spreads_key = not isinstance(key_names, str)
        self.names = [encode_values([name]) for name in names]
        self.key_names = [
            encode_values([name]) for name in (key_names if self.spreads_key else [key_names])
        ]
        if self.names and len(self.names) != len(kinds):
            raise ValueError("there must be a name for each aggregate")

    cdef inline size_t state_bytes(self) noexcept:
        return self.count * sizeof(State)

    cdef inline int fold(self, State* states, Reader* reader) except -1:
        """Take one value and return 1, or return 0 with the states as they were."""
        if self.in_tuples:
            return self.fold_tuple(states, reader)
        return fold_one(states, self.kinds[0], reader)

    cdef int fold_tuple(self, State* states, Reader* reader) except -1:
        cdef State[MOST_FOLDS] changed
        cdef size_t number
        cdef const uint8_t* header = take(reader, 1)
        if header[0] != VALUE_TUPLE or take(reader, 1)[0] != self.count:
            return 0
        memcpy(changed, states, self.state_bytes())
        for number in range(self.count):
            if not fold_one(&changed[number], self.kinds[number], reader):
                return 0
        memcpy(states, changed, self.state_bytes())
        return 1

    cdef int put_states(self, Bytes* out, const State* states) except -1:
        """Append the states as one value, which stands for all that went into them."""
        cdef size_t number
        if self.in_tuples:
            put_tagged(out, VALUE_TUPLE, self.count)
        for number in range(self.count):
            if self.kinds[number] == MEAN:
                put_tagged(out, VALUE_LIST, 2)
            put_number(out, &states[number], self.kinds[number])
            if self.kinds[number] == MEAN:
                put_int(out, states[number].extra.whole)
        return 0

    cdef int put_outcome(self, Bytes* out, Span key, const State* states) except -1:
        """Append the value that the hook would give. Return 0 if the hook has to be called."""
        cdef Reader parts = reader_of(key)
        cdef size_t number
        if not self.names:
            if self.gives_items:
                put_tagged(out, VALUE_TUPLE, 2)
                put_span(out, key)
            return put_result(out, states, self.kinds[0])
        put_tagged(out, VALUE_DICT, len(self.key_names) + self.count)
        if self.spreads_key and self.key_names:
            if count_fields(&parts) != <size_t>len(self.key_names):
                return 0
        for name in self.key_names:
            put_span(out, span_of(name))
            put_span(out, next_value(&parts))
        for number in range(self.count):
            put_span(out, span_of(self.names[number]))
            if not put_result(out, &states[number], self.kinds[number]):
                return 0
        return 1
