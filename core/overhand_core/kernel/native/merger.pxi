# Merging sorted runs, and handing each key's values to a hook. The runs meet in a tree of losers:
# one comparison a level.

cdef struct Cursor:
    Entry entry
    Reader reader

# A run's place in the tree. The first 16 bytes of its key settle most comparisons.
cdef struct Player:
    uint64_t high
    uint64_t low
    uint32_t run
    uint32_t has_more  # than those 16 bytes

cdef uint64_t EXHAUSTED = ~<uint64_t>0  # No key starts with 0xFF.


cdef inline void swap_if(bint condition, Player* one, Player* other) noexcept:
    """By arithmetic, because the processor cannot predict who wins."""
    cdef uint64_t mask = -<uint64_t>condition
    cdef uint64_t high = (one.high ^ other.high) & mask, low = (one.low ^ other.low) & mask
    cdef uint32_t run = (one.run ^ other.run) & mask, more = (one.has_more ^ other.has_more) & mask
    one[0] = Player(one.high ^ high, one.low ^ low, one.run ^ run, one.has_more ^ more)
    other[0] = Player(other.high ^ high, other.low ^ low, other.run ^ run, other.has_more ^ more)


cdef inline bint are_alike(object items, Py_ssize_t count) except -1:
    cdef Py_ssize_t index
    if count < 2:
        return True
    first = <object>PyList_GET_ITEM(items, 0)
    kind = type(first)
    if kind not in (int, float, str, bytes, bool) and first is not None:
        return False
    for index in range(1, count):
        if PyList_GET_ITEM(items, index) != <PyObject*>first:
            item = <object>PyList_GET_ITEM(items, index)
            if type(item) is not kind or item != first:
                return False
    return True


@cython.final
cdef class Tripwire:
    cdef public int64_t keys, varied_keys, records
    cdef object call

    def __init__(self, call):
        self.call = call

    cdef inline bint trips(self, object values, Py_ssize_t count) except -1:
        self.keys -= 1
        if not are_alike(values, count):
            self.varied_keys -= 1
        return self.keys < 0 or self.varied_keys < 0 or count > self.records


@cython.final
cdef class Merger:
    cdef readonly int64_t groups, records, lone_spared, lone_kept, lone_changed
    cdef readonly list largest, emptied
    cdef public bint spares_lone_values, is_pausing
    cdef bint has_started
    cdef int64_t bytes_loaded
    cdef Tripwire tripwire
    cdef int64_t least_large
    cdef readonly object key, values
    cdef object spool_folder
    cdef list runs, current_blocks
    cdef size_t run_count
    cdef Cursor* cursors
    cdef Player* tree  # The winner is at 0.
    cdef Entry first  # of the key in hand, pointing into `first_bytes`
    cdef Bytes first_bytes, chunk, lone_value

    def __cinit__(self, runs, spool_folder, Tripwire tripwire=None):
        self.tripwire, self.largest, self.emptied = tripwire, [], []
        self.runs = [iter(run) for run in runs] or [iter(())]
        self.run_count = len(self.runs)
        self.current_blocks = [None] * len(self.runs)
        self.spool_folder = spool_folder
        self.cursors = <Cursor*>calloc(self.run_count, sizeof(Cursor))
        self.tree = <Player*>calloc(self.run_count, sizeof(Player))
        if self.cursors == NULL or self.tree == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.cursors)
        free(self.tree)
        release(&self.first_bytes)
        release(&self.chunk)
        release(&self.lone_value)

    cdef int step(self, Player* player) except -1:
        """Move a run to its next entry."""
        cdef Cursor* cursor = &self.cursors[player.run]
        cdef uint8_t[16] padded
        while cursor.reader.at == cursor.reader.end:
            block = self.current_blocks[player.run] = next(self.runs[player.run], None)
            if block is None:
                player.high = player.low = EXHAUSTED
                player.has_more = False
                return 0
            cursor.reader = reader_of(span_of(block))
            self.bytes_loaded += len(block)
        read_entry(&cursor.reader, &cursor.entry)
        prefetch(cursor.reader.at + 64)
        prefetch(cursor.reader.at + 128)
        cdef Span key = cursor.entry.key
        if cursor.reader.end - key.data < 16:
            memcpy(padded, key.data, key.size)
            key.data = padded
        player.high = swap_bytes(load_word(key.data, key.size))
        player.low = swap_bytes(load_second_word(key.data, key.size))
        player.has_more = key.size > 16
        if player.high == EXHAUSTED:
            raise DamagedData("a key has an unknown tag")
        return 0

    cdef inline bint beats(self, Player one, Player other) noexcept:
        cdef int order
        cdef bint is_high_tied = one.high == other.high, is_low_tied = one.low == other.low
        if is_high_tied & is_low_tied & one.has_more:
            order = compare(self.cursors[one.run].entry.key, self.cursors[other.run].entry.key)
            if order:
                return order < 0
        return (one.high < other.high) | (
            is_high_tied & ((one.low < other.low) | (is_low_tied & (one.run < other.run)))
        )

    cdef int play(self, size_t node, Player* winner) except -1:
        cdef Player other
        if node >= self.run_count:
            winner.run = node - self.run_count
            return self.step(winner)
        self.play(2 * node, winner)
        self.play(2 * node + 1, &other)
        if self.beats(other, winner[0]):
            other, winner[0] = winner[0], other
        self.tree[node] = other
        return 0

    cdef inline int start(self) except -1:
        if self.has_started:
            return 0
        self.has_started = True
        return self.play(1, &self.tree[0])

    @property
    def is_exhausted(self):
        return self.has_started and self.top() == NULL

    @property
    def bytes_read(self):
        cdef int64_t unread = 0
        cdef size_t run
        for run in range(self.run_count):
            unread += self.cursors[run].reader.end - self.cursors[run].reader.at
        return self.bytes_loaded - unread

    cdef int advance(self) except -1:
        cdef size_t node = (self.tree[0].run + self.run_count) // 2
        self.records += self.cursors[self.tree[0].run].entry.records
        self.step(&self.tree[0])
        cdef Player winner = self.tree[0]
        while node:
            swap_if(self.beats(self.tree[node], winner), &self.tree[node], &winner)
            node //= 2
        self.tree[0] = winner
        return 0

    cdef inline Entry* top(self) noexcept:
        if self.tree[0].high == EXHAUSTED:
            return NULL
        return &self.cursors[self.tree[0].run].entry

    cdef inline bint top_shares(self, size_t length) noexcept:
        """Whether the next entry starts with the first `length` bytes of the key in hand."""
        cdef Entry* entry = self.top()
        return (
            entry != NULL
            and entry.key.size >= length
            and memcmp(entry.key.data, self.first.key.data, length) == 0
        )

    cdef size_t take_key(self, bint as_group) except 0:
        """Take the next key, or group, in hand, and return the length of its bytes."""
        cdef Entry* entry = self.top()
        self.first_bytes.size = 0
        put_bytes(&self.first_bytes, entry.key.data, entry.key.size + entry.spelling.size)
        self.first = entry[0]
        self.first.key.data = self.first_bytes.data
        self.first.spelling.data = self.first_bytes.data + entry.key.size
        return entry.group_length if as_group and entry.group_length else entry.key.size

    cdef int gather(self, bint as_group) except -1:
        """Set `key` and `values` and return 1, or leave a lone value in `chunk` and return 0."""
        cdef size_t length = self.take_key(as_group), size = 0
        cdef Py_ssize_t of_first_key = 0
        cdef bint is_first_key = True
        self.groups += 1
        if self.spares_lone_values and not as_group and self.first.records == 1:
            put_bytes(&self.chunk, self.top().values.data, self.top().values.size)
            self.advance()
            if not self.top_shares(length):
                self.lone_spared += 1
                return 0
        self.key = decode_key(&self.first, as_group)
        head = PyType_GenericAlloc(<PyTypeObject*>ValuesType, 0)
        size, self.chunk.size = self.chunk.size, 0
        append_values(head, Span(self.chunk.data, size))
        of_first_key = PyList_GET_SIZE(head)
        while size < VALUES_IN_MEMORY_BYTES:
            append_values(head, self.top().values)
            if is_first_key:
                of_first_key = PyList_GET_SIZE(head)
            size += self.top().values.size
            self.advance()
            if not self.top_shares(length):
                self.values = head
                break
            if is_first_key and length < self.first.key.size:
                is_first_key = self.top_shares(self.first.key.size)
        else:
            self.values = self.spool(head, length)
        if self.tripwire is not None and self.tripwire.trips(head, of_first_key):
            # A group's later values may belong to other keys.
            shown = self.values if length == self.first.key.size else head[:of_first_key]
            self.tripwire.call(decode_key(&self.first, False), shown)
        return 1

    cdef inline int note_size(self, int64_t records) except -1:
        if records > self.least_large:
            self.least_large = rules.note_large(self.largest, records, self.key)
        return 0

    cdef object spool(self, object head, size_t length):
        cdef uint64_t records = 0
        cdef bint more = True
        spooled = SpooledValues(head, self.spool_folder, decode_values)
        while more:
            put_bytes(&self.chunk, self.top().values.data, self.top().values.size)
            records += self.top().records
            self.advance()
            more = self.top_shares(length)
            if self.chunk.size >= BLOCK_BYTES or not more:
                spooled.add_chunk(take_bytes(&self.chunk), records)
                records = 0
        return spooled

    def blocks(self):
        cdef BlockWriter writer = BlockWriter()
        self.start()
        while self.top() != NULL:
            writer.add(self.top(), NO_BYTES)
            self.advance()
            if writer.finished:
                yield from writer.take_finished()
        writer.finish()
        yield from writer.finished

    def combine(self, combine):
        cdef BlockWriter writer = BlockWriter()
        self.start()
        while self.top() != NULL:
            self.lone_value.size = 0
            if not self.spares_lone_values and self.top().records == 1:
                put_bytes(&self.lone_value, self.top().values.data, self.top().values.size)
            if self.gather(False):
                self.write_combined(writer, combine(self.key, self.values))
                self.values = None
            else:
                self.first.values = NO_BYTES
                self.write_chunk(writer)
            if writer.finished:
                yield from writer.take_finished()
        writer.finish()
        yield from writer.finished

    cdef int write_combined(self, BlockWriter writer, object result) except -1:
        cdef size_t start
        cdef int64_t given = 0
        cdef bint is_same = False
        self.first.records, self.first.values = 0, NO_BYTES
        for pair in pairs_of("combine", result):
            check_pair("combine", pair)
            if PyTuple_GET_ITEM(pair, 0) != <PyObject*>self.key:
                if encode_key(plain(pair[0])) != encode_key(plain(self.key)):
                    raise rules.changed_key(self.key, pair[0])
            start = self.chunk.size
            put_value(&self.chunk, <object>PyTuple_GET_ITEM(pair, 1), dump)
            if self.chunk.size - start > RECORD_BYTES:
                raise rules.too_large(0, self.chunk.size - start)
            self.first.records += 1
            given += 1
            is_same = same(span_in(&self.chunk), span_in(&self.lone_value))
            if self.chunk.size >= BLOCK_BYTES:
                self.write_chunk(writer)
        if not given and not self.emptied:
            self.emptied.append(self.key)
        if self.lone_value.size and len(self.values) == 1:
            if given == 1 and is_same:
                self.lone_kept += 1
            else:
                self.lone_changed += 1
        return self.write_chunk(writer) if self.first.records else 0

    cdef inline int write_chunk(self, BlockWriter writer) except -1:
        writer.add(&self.first, span_in(&self.chunk))
        self.first.records = self.chunk.size = 0
        return 0

    def pass_over(self, int64_t until):
        cdef size_t length
        self.start()
        while self.top() != NULL and self.groups < until:
            length = self.take_key(True)
            self.groups += 1
            while self.top_shares(length):
                self.advance()

    def reduce(self, reduce, Sink sink not None, int64_t until=-1):
        cdef int64_t before
        self.start()
        if reduce is None:
            self.pass_on(sink, until)
        while reduce is not None and self.top() != NULL:
            if self.is_pausing or self.groups == until:
                break
            before = self.records
            self.gather(True)
            self.note_size(self.records - before)
            sink.take_pairs("reduce", reduce(self.key, self.values))
            self.values = None
        sink.settle()

    cdef int pass_on(self, Sink sink, int64_t until) except -1:
        cdef size_t length
        cdef int64_t before
        cdef Reader reader
        self.values = ValuesType()  # Not None, so that an error names the key.
        while self.top() != NULL:
            if not (self.first.group_length and self.top_shares(self.first.group_length)):
                if self.is_pausing or self.groups == until:
                    break
                self.groups += 1
            length, before = self.take_key(False), self.records
            self.key = decode_key(&self.first, False)
            while True:
                reader = reader_of(self.top().values)
                while reader.at < reader.end:
                    sink.put(self.key, read_value(&reader, 0))
                    sink.records += 1
                self.advance()
                if not self.top_shares(length):
                    break
            self.note_size(self.records - before)
        self.values = None
        return 0
