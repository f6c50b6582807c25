# Reading sorted runs as one, a key at a time. The runs meet in a tree of losers: one comparison a
# level.

cdef struct Cursor:
    Entry entry
    Reader reader

# A run's place in the tree. The first 16 bytes of its key settle most comparisons.
cdef struct Player:
    uint64_t high
    uint64_t low
    uint32_t run
    uint32_t has_more  # whether the key is longer than those 16 bytes

cdef uint64_t EXHAUSTED = ~<uint64_t>0  # No key starts with 0xFF.


cdef inline void swap_if(bint condition, Player* left, Player* right) noexcept:
    """Swap without a branch, because the processor cannot predict who wins."""
    cdef uint64_t mask = -<uint64_t>condition
    cdef uint64_t high = (left.high ^ right.high) & mask, low = (left.low ^ right.low) & mask
    cdef uint32_t run = (left.run ^ right.run) & mask
    cdef uint32_t more = (left.has_more ^ right.has_more) & mask
    left[0] = Player(left.high ^ high, left.low ^ low, left.run ^ run, left.has_more ^ more)
    right[0] = Player(right.high ^ high, right.low ^ low, right.run ^ run, right.has_more ^ more)


cdef class Tournament:
    cdef readonly int64_t groups, records
    cdef bint has_started
    cdef int64_t bytes_loaded
    cdef list runs, current_blocks
    cdef size_t run_count
    cdef Cursor* cursors
    cdef Player* tree  # The winner is at 0.
    cdef Entry first  # of the key in hand, pointing into `first_bytes`
    cdef Bytes first_bytes
    cdef size_t key_length  # of the key, or group, in hand
    cdef object decoded_key
    cdef bint has_decoded_key, key_is_group

    def __cinit__(self, runs, *others, **options):
        self.runs = [iter(run) for run in runs] or [iter(())]
        self.run_count = len(self.runs)
        self.current_blocks = [None] * len(self.runs)
        self.cursors = <Cursor*>calloc(self.run_count, sizeof(Cursor))
        self.tree = <Player*>calloc(self.run_count, sizeof(Player))
        if self.cursors == NULL or self.tree == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.cursors)
        free(self.tree)
        release(&self.first_bytes)

    @property
    def key(self):
        return self.key_in_hand() if self.groups else None

    @cython.final
    cdef inline object key_in_hand(self):
        if not self.has_decoded_key:
            self.has_decoded_key = True  # If decoding fails, errors name the key before.
            self.decoded_key = decode_key(&self.first, self.key_is_group)
        return self.decoded_key

    @cython.final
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

    @cython.final
    cdef inline bint beats(self, Player left, Player right) noexcept:
        cdef int order
        cdef bint is_high_tied = left.high == right.high, is_low_tied = left.low == right.low
        if is_high_tied & is_low_tied & left.has_more:
            order = compare(self.cursors[left.run].entry.key, self.cursors[right.run].entry.key)
            if order:
                return order < 0
        return (left.high < right.high) | (
            is_high_tied & ((left.low < right.low) | (is_low_tied & (left.run < right.run)))
        )

    @cython.final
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

    @cython.final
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

    @cython.final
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

    @cython.final
    cdef inline Entry* top(self) noexcept:
        if self.tree[0].high == EXHAUSTED:
            return NULL
        return &self.cursors[self.tree[0].run].entry

    @cython.final
    cdef inline bint top_shares(self, size_t length) noexcept:
        """Whether the next entry starts with the first `length` bytes of the key in hand."""
        cdef Entry* entry = self.top()
        return (
            entry != NULL
            and entry.key.size >= length
            and same(Span(entry.key.data, length), Span(self.first.key.data, length))
        )

    @cython.final
    cdef int take_key(self, bint as_group) except -1:
        """Take the next key, or group, in hand."""
        cdef Entry* entry = self.top()
        self.first_bytes.size = 0
        put_bytes(&self.first_bytes, entry.key.data, entry.key.size + entry.spelling.size)
        self.first = entry[0]
        self.first.key.data = self.first_bytes.data
        self.first.spelling.data = self.first_bytes.data + entry.key.size
        self.has_decoded_key, self.key_is_group = False, as_group
        self.key_length = group_of(entry).size if as_group else entry.key.size
        return 0

    @cython.final
    cdef inline int advance_within_key(self) except -1:
        """Return 0 if the next entry has another key."""
        self.advance()
        return self.top_shares(self.key_length)
