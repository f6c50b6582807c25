# The sinks of `select` and `merge`, which make rows from the columns of other rows.

cdef enum:
    FEWEST_HELD = 16
    MOST_HELD = 16384
    MOST_HELD_BYTES = 4 << 20


@cython.final
cdef class Selecting(ItemSink):
    cdef tuple names
    cdef Field cells
    cdef Columns selected  # None unless the columns in hand have all the names

    def __init__(self, Sink out not None, explain, names, cells):
        super().__init__(out, explain)
        self.names, self.cells = tuple(names), Field(cells)

    def map(self, mapper, keys, values):
        cdef Py_ssize_t taken, done = 0
        takes_rows = keys is None and mapper is None and type(values) is Columns
        if not (takes_rows and isinstance(self.out, BatchSink) and self.select(values)):
            return ItemSink.map(self, mapper, keys, values)
        # A batch at a time, so that the task can still be cut between two of them.
        while done < len(values) and not self.is_pausing:
            self.position = done
            taken = (<BatchSink>self.out).take_columns(self.selected[done:])
            self.records += taken
            self.out.records += taken
            done += taken
        return done

    cdef bint select(self, Columns columns) except -1:
        """Set `selected`, which reads no column until that is asked for."""
        self.selected = None
        if columns.names is None or not self.cells.bind(columns, WHOLE_ROW, []):
            return False
        places = [columns.names.index(name) for name in self.names]

        def read(numbers):
            columns.load([places[number] for number in numbers])
            return [columns.columns[places[number]] for number in numbers]

        whole = Columns(columns.unsliced_length, [None] * len(places), self.names, read=read)
        self.selected = whole[columns.first : columns.first + columns.length]
        return True

    cdef int take(self, object key, object item) except -1:
        return self.out.give(None, dict(zip(self.names, self.cells.of(item))))

    cdef int prepare(self, Columns columns) except -1:
        if self.select(columns):
            return self.out.prepare(self.selected)
        return ItemSink.prepare(self, columns)

    cdef int take_row(self, Columns columns, size_t row) except -1:
        if self.selected is None:
            return self.take(None, columns.item(row))
        self.out.records += 1
        return self.out.put_row(self.selected, row)


@cython.final
cdef class Naming(ItemSink):
    cdef object row_of
    cdef dict names

    def __init__(self, Sink out not None, explain, row_of, dict names not None):
        super().__init__(out, explain)
        self.row_of, self.names = row_of, names

    cdef int take(self, object key, object item) except -1:
        for name in <dict>(item if type(item) is dict else self.row_of(item)):
            self.names[name] = None
        return self.out.give(None, item)

    cdef int prepare(self, Columns columns) except -1:
        if columns.names is None:
            return ItemSink.prepare(self, columns)
        self.names.update(dict.fromkeys(columns.names))
        return self.out.prepare(columns)

    cdef int take_row(self, Columns columns, size_t row) except -1:
        if columns.names is None:
            return self.take(None, columns.item(row))
        self.out.records += 1
        return self.out.put_row(columns, row)


@cython.final
cdef class Merging(ItemSink):
    cdef object make_plan, plan
    cdef dict template, left_names, right_names
    # The pairs that wait to become columns. Each side is as `MergePlan.columns` takes it.
    cdef list lefts, rights
    cdef Columns probed
    cdef size_t held_bytes

    def __init__(self, Sink out not None, explain, make_plan):
        super().__init__(out, explain)
        self.make_plan, self.lefts, self.rights = make_plan, [], []
        # A sink that needs objects anyway gets each at once, so that an error can name its line.
        has_function = isinstance(out, ItemSink) and (<ItemSink>out).function is not None
        self.takes_encoded = not has_function and type(out) not in (CallSink, Guard, Holding)

    cdef inline int need_plan(self) except -1:
        if self.plan is None:
            self.plan = self.make_plan()
            self.template = dict.fromkeys(self.plan.names)
            self.left_names, self.right_names = self.plan.left_names, self.plan.right_names
        return 0

    cdef int take(self, object key, object pair) except -1:
        self.pass_on_held()
        self.need_plan()
        cdef dict row = self.template.copy()
        left, right = pair
        self.fill(row, right, self.right_names)
        self.fill(row, left, self.left_names)  # last, so that the key is as the left has it
        return self.out.give(None, row)

    cdef inline int fill(self, dict row, object side, dict names) except -1:
        cdef PyObject* renamed
        if side is None:
            return 0
        for name, cell in (<dict>(side if type(side) is dict else self.plan.row_of(side))).items():
            renamed = PyDict_GetItem(names, name)
            if renamed == NULL:
                raise self.plan.unforeseen(name)
            row[<object>renamed] = cell
        return 0

    cdef int take_encoded(self, Span pair) except -1:
        cdef Reader reader = reader_of(pair)
        take(&reader, 2)
        cdef Span left = next_value(&reader), right = Span(reader.at, reader.end - reader.at)
        self.expect(None)
        self.lefts.append(None if same(left, NONE) else left.data[: left.size])
        self.rights.append(None if same(right, NONE) else right.data[: right.size])
        return self.pass_on_if_full(pair.size, MOST_HELD)

    cdef inline int expect(self, Columns probed) except -1:
        """One side of the pairs to come is rows of these columns or, with None, neither is."""
        if probed is not self.probed:
            self.pass_on_held()
            self.probed = probed
        return 0

    cdef int take_matches(self, size_t row, object entries, bint is_swapped) except -1:
        for entry in entries or (None,):
            self.records += 1
            self.lefts.append(entry if is_swapped else row)
            self.rights.append(row if is_swapped else entry)
            # The reader has judged how many rows of this width fit in memory.
            self.pass_on_if_full(
                0 if entry is None else len(<bytes>entry),
                max(self.probed.unsliced_length, <Py_ssize_t>FEWEST_HELD),
            )
        return 0

    cdef inline int pass_on_if_full(self, size_t size, Py_ssize_t most) except -1:
        self.held_bytes += size
        # Few at first. If a later step is slow, the task then finds out in time to be cut.
        most = min(most, self.records // 4)
        if self.held_bytes >= MOST_HELD_BYTES or len(self.lefts) >= most:
            self.pass_on_held()
        return 0

    cdef int pass_on_held(self) except -1:
        if not self.lefts:
            return 0
        self.need_plan()
        lefts, rights = self.lefts, self.rights
        self.lefts, self.rights, self.held_bytes = [], [], 0
        try:
            self.out.map(None, None, self.plan.columns(lefts, rights, self.probed))
        except Exception as error:
            takes_origin(error)  # The record that is being read is not the one at fault.
            raise
        return 0

    cdef int settle(self) except -1:
        self.pass_on_held()
        return self.out.settle()


def gathered(Columns columns not None, list numbers not None, rows=None):
    columns.load(numbers)
    if rows is None:
        return [columns.columns[number] for number in numbers]
    return [rows_of(columns.columns[number], columns.first, rows) for number in numbers]


cdef Column rows_of(Column column, size_t first, list rows):
    cdef Bytes block = UNALLOCATED, table = UNALLOCATED
    cdef Bounds bounds
    cdef list cells = []
    if column.kind == OBJECTS:
        # Only a row's last match gets its own cell. The last row here may have more to come.
        for row, following in zip(rows, [*rows[1:], rows[len(rows) - 1]]):
            cell = column.at(first + <size_t>row)
            is_shared = row == following and not is_frozen(cell)
            cells.append(decode_values(encode_values((cell,)))[0] if is_shared else cell)
        return Column(cells)
    try:
        for row in rows:
            bounds.start = block.size
            column.put_value_at(&block, first + <size_t>row, 1)
            bounds.end = block.size
            put_bytes(&table, &bounds, sizeof(Bounds))
        return typed_column(take_bytes(&block), take_bytes(&table), 0, 1)
    finally:
        release(&block)
        release(&table)
