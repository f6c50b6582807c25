# The map's output buffer: groups pairs by key as they come, and gives them back sorted.
#
# The arena holds each distinct key with its first value, and an open-addressed table finds it.
# Later values go to a log, and are gathered by key only when the buffer is drained. While they only
# repeat a first value of one byte, as in any count, they are not even logged. Pairs wait in a short
# queue on their way in, so that the table's cache misses overlap.
#
# With a Folding, a key has FOLDED and its states in place of a first value, and later values go
# into those until one does not fit.

cdef enum:
    QUEUE_LENGTH = 32
    FIRST_SLOTS = 1024
    FOLDED = 0x7F  # No value has this tag.
    MAX_LIMIT_BYTES = 1 << 30  # With one more record, every offset still fits 32 bits.

cdef struct Slot:
    uint32_t hash
    uint32_t end  # where the key's header (a Held) ends in the arena; 0 means an empty slot

cdef struct Logged:
    uint32_t offset
    uint32_t length

cdef struct Queued:
    uint64_t hash
    size_t start
    size_t group_length  # unless the group is left for `admit` to ask for
    size_t key_length
    size_t value_length
    Py_ssize_t position
    int bucket
    int flags


cdef inline uint32_t slot_hash(const Queued* pair) noexcept:
    return <uint32_t>(pair.hash >> 32) + <uint32_t>pair.bucket * 0x9E3779B9U


cdef inline const uint8_t* first_value(const Held* held) noexcept:
    return bytes_of(held) + held.key_length + held.spelling_length


cdef inline size_t unlogged_repeats(const Held* held) noexcept:
    return 0 if held.later_length else held.records - 1


cdef inline bint same_padded(const uint8_t* left, const uint8_t* right, size_t size) noexcept:
    if size > 16:
        return memcmp(left, right, size) == 0
    return (
        (load_word(left, size) ^ load_word(right, size))
        | (load_second_word(left, size) ^ load_second_word(right, size))
    ) == 0


@cython.final
cdef class Buffer(Sink):
    cdef int buckets
    cdef size_t limit_bytes
    cdef object spill, group, partition, place
    cdef list cuts
    cdef bint hooks_need_key, groups_by_first
    cdef Folding folding
    cdef readonly bint has_unfolded

    cdef Bytes arena, log, gathered, items, spare, table
    cdef Slot* slots  # in `table`
    cdef size_t slot_count, key_count, later_bytes

    cdef Queued[QUEUE_LENGTH] queue
    cdef int queue_length
    cdef Bytes queued_bytes
    cdef list queued_keys

    def __cinit__(
        self,
        int buckets,
        limit_bytes,
        spill,
        group=None,
        partition=None,
        place=None,
        cuts=None,
        Folding folding=None,
    ):
        if buckets < 1 or (cuts is not None and len(cuts) >= buckets):
            raise ValueError("there are too few buckets")
        self.buckets, self.limit_bytes = buckets, min(limit_bytes, MAX_LIMIT_BYTES)
        self.spill, self.partition, self.place, self.folding = spill, partition, place, folding
        self.groups_by_first = group is first_part
        self.group = None if self.groups_by_first else group
        self.cuts = None if cuts is None else [bytes(cut) for cut in cuts]
        self.hooks_need_key = self.group is not None or place is not None
        self.queued_keys = [None] * QUEUE_LENGTH
        self.resize(FIRST_SLOTS)

    def __dealloc__(self):
        self.release_all()
        release(&self.queued_bytes)

    cdef void release_all(self) noexcept:
        release(&self.arena)
        release(&self.log)
        release(&self.gathered)
        release(&self.items)
        release(&self.spare)
        release(&self.table)
        self.slots = NULL
        self.slot_count = self.key_count = self.later_bytes = 0

    cdef inline size_t peak_bytes(self) noexcept:
        """The memory that draining the buffer would need now."""
        return (
            self.arena.size + self.log.size + self.later_bytes
            + self.slot_count * sizeof(Slot) + self.key_count * 2 * sizeof(Item)
        )

    cdef int put(self, object key, object value) except -1:
        cdef Bytes* encoded = &self.queued_bytes
        cdef Queued* pair = self.begin_pair()
        if self.groups_by_first:
            self.put_grouped_key(pair, key)
        else:
            pair.flags = put_key(encoded, key, False, 0)
        pair.key_length = encoded.size - pair.start
        put_value(encoded, value, dump)
        if self.partition is not None:
            pair.bucket = self.ask_partition(plain(key) if pair.flags & WRAPPED else key, value)
        if pair.flags or self.hooks_need_key:
            self.queued_keys[self.queue_length] = key
        return self.end_pair(pair)

    cdef int put_grouped_key(self, Queued* pair, object key) except -1:
        """Append a key after its first part. Both branches give equal keys the same bytes."""
        cdef Bytes* encoded = &self.queued_bytes
        cdef Py_ssize_t number
        if type(key) is tuple and PyTuple_GET_SIZE(key):
            pair.flags = put_key(encoded, <object>PyTuple_GET_ITEM(key, 0), False, 1)
            pair.group_length = encoded.size - pair.start
            if not pair.flags & WRAPPED:
                put_byte(encoded, KEY_REST)
                for number in range(1, PyTuple_GET_SIZE(key)):
                    pair.flags |= put_key(encoded, <object>PyTuple_GET_ITEM(key, number), False, 1)
                return put_byte(encoded, KEY_END)
            encoded.size = pair.start
        pair.flags = put_key(encoded, key, False, 0)
        whole = encoded.data[pair.start : encoded.size]
        encoded.size = pair.start
        pair.flags |= put_key(encoded, rules.first_part_of(plain(key)), False, 0)
        pair.group_length = encoded.size - pair.start
        if whole[0] == KEY_TUPLE and whole.startswith(encoded.data[pair.start : encoded.size], 1):
            put_byte(encoded, KEY_REST)
            whole = whole[1 + pair.group_length :]
        return put_span(encoded, span_of(whole))

    cdef bint can_take_fields(self, Field key) except -1:
        if self.groups_by_first and not (key.kind == SEVERAL and key.parts):
            return False
        return self.partition is None and not self.hooks_need_key

    cdef inline int put_fields(self, Field key, Field value, size_t row) except -1:
        """Like `put`, but for a key and a value that are fields bound to columns."""
        cdef Bytes* encoded = &self.queued_bytes
        cdef Queued* pair = self.begin_pair()
        if self.groups_by_first:
            pair.flags = (<Field>PyTuple_GET_ITEM(key.parts, 0)).put_key_at(encoded, row)
            pair.group_length = encoded.size - pair.start
            if pair.flags & WRAPPED:
                encoded.size = pair.start
                return self.put(key.at(row), value.at(row))
            pair.flags |= key.put_parts_at(encoded, row, KEY_REST, 1)
        else:
            pair.flags = key.put_key_at(encoded, row)
        pair.key_length = encoded.size - pair.start
        if not value.put_value_at(encoded, row):
            encoded.size = pair.start + pair.key_length
            put_value(encoded, value.at(row), dump)
        if pair.flags and self.admit_needs_key(pair):
            self.queued_keys[self.queue_length] = key.at(row)
        return self.end_pair(pair)

    cdef inline bint admit_needs_key(self, const Queued* pair) noexcept:
        """Whether the key's object is needed: for its spelling, a hook, or a portable hash."""
        if pair.flags & SPELLED or self.hooks_need_key:
            return True
        return pair.flags & WRAPPED and self.cuts is None

    cdef inline Queued* begin_pair(self) noexcept:
        cdef Queued* pair = &self.queue[self.queue_length]
        pair.position, pair.start = self.position, self.queued_bytes.size
        pair.group_length, pair.bucket = 0, -1
        return pair

    cdef inline int end_pair(self, Queued* pair) except -1:
        cdef size_t size = self.queued_bytes.size
        pair.value_length = size - pair.start - pair.key_length
        if pair.key_length > KEY_BYTES or pair.value_length > RECORD_BYTES:
            raise rules.too_large(pair.key_length, pair.value_length)
        self.queue_length += 1
        if self.queue_length == QUEUE_LENGTH or pair.flags & MUTABLE or size > BLOCK_BYTES:
            self.settle()
        return 0

    cdef int ask_partition(self, object key, object value) except -1:
        answer = self.partition(key, value, self.buckets)
        if type(answer) is int and 0 <= answer < self.buckets:
            return answer
        return rules.checked_partition(answer, key, value, self.buckets)

    cdef int settle(self) except -1:
        cdef int index, count = self.queue_length
        cdef Py_ssize_t position = self.position
        cdef size_t mask = self.slot_count - 1, at, key
        cdef Queued* pair
        self.queue_length = self.queued_bytes.size = 0
        for index in range(count):
            pair = &self.queue[index]
            pair.hash = hash_padded(self.queued_bytes.data + pair.start, pair.key_length)
            prefetch(&self.slots[slot_hash(pair) & mask])
        for index in range(count):
            pair = &self.queue[index]
            at = slot_hash(pair) & mask
            at = (at + (self.slots[at].hash != slot_hash(pair))) & mask
            key = <size_t>self.arena.data + self.slots[at].end
            # The header and the key may lie on either side of a cache line's end.
            prefetch(<void*>(key - sizeof(Held)))
            prefetch(<void*>(key + 15))
        for index in range(count):
            self.insert(index)
            if index == count - 1:
                empty(&self.queued_bytes)
            if self.peak_bytes() >= self.limit_bytes:
                self.spill()
        self.position = position
        return 0

    cdef inline int insert(self, int index) except -1:
        cdef Queued* pair = &self.queue[index]
        cdef const uint8_t* key = self.queued_bytes.data + pair.start
        cdef uint32_t wanted = slot_hash(pair)
        cdef size_t mask = self.slot_count - 1, at = wanted & mask
        cdef size_t skipped
        cdef Held* held
        while self.slots[at].end:
            if self.slots[at].hash == wanted:
                held = <Held*>(self.arena.data + self.slots[at].end) - 1
                skipped = 0 if pair.group_length else held.group_length
                if (
                    held.key_length - skipped == pair.key_length
                    and (pair.bucket < 0 or held.bucket == <uint32_t>pair.bucket)
                    and same_padded(bytes_of(held) + skipped, key, pair.key_length)
                ):
                    return self.add_value(held, key + pair.key_length, pair.value_length)
            at = (at + 1) & mask
        self.slots[at] = Slot(wanted, self.admit(index) + sizeof(Held))
        self.key_count += 1
        if 2 * self.key_count > self.slot_count:
            self.resize(2 * self.slot_count)
        return 0

    cdef inline int add_value(self, Held* held, const uint8_t* value, size_t length) except -1:
        cdef size_t repeats
        cdef Reader reader
        if self.folding is not None:
            if first_value(held)[0] == FOLDED and not held.later_length:
                reader = Reader(value, value + length)
                if self.folding.fold(<State*>(first_value(held) + 1), &reader):
                    return 0
            self.has_unfolded = True
        if held.later_length or length != 1 or value[0] != first_value(held)[0]:
            if repeats := unlogged_repeats(held):
                memset(self.room_in_log(held, repeats), first_value(held)[0], repeats)
            copy_padded(self.room_in_log(held, length), value, length)
        self.later_bytes += length
        held.records += 1
        return 0

    cdef inline uint8_t* room_in_log(self, Held* held, size_t length) except NULL:
        cdef Logged logged = Logged(<uint8_t*>held - self.arena.data, length)
        reserve(&self.log, sizeof(Logged) + length)
        memcpy(self.log.data + self.log.size, &logged, sizeof(Logged))
        self.log.size += sizeof(Logged) + length
        held.later_length += length
        return self.log.data + self.log.size - length

    cdef int64_t admit(self, int index) except -1:
        """Add a queued pair with a new key to the arena, and return its offset."""
        cdef Queued* pair = &self.queue[index]
        cdef const uint8_t* encoded = self.queued_bytes.data + pair.start
        cdef Bytes* arena = &self.arena
        cdef size_t offset = arena.size, start = offset + sizeof(Held)
        cdef size_t group_length = pair.group_length, spelling_length = 0, key_length
        cdef int group_flags = pair.flags
        self.position = pair.position
        reserve(arena, sizeof(Held))
        arena.size = start
        key = group = None
        if self.admit_needs_key(pair):
            key = self.queued_keys[index]
            key = plain(key) if pair.flags & WRAPPED else key
            group = key[0] if self.groups_by_first else key
        if self.group is not None:
            group = self.group(key)
            group_flags = put_key(arena, group, False, 0)
            group_length = arena.size - start
            if group_flags & WRAPPED:
                group = plain(group)
        reserve(arena, pair.key_length)
        copy_padded(arena.data + arena.size, encoded, pair.key_length)
        arena.size += pair.key_length
        key_length = arena.size - start
        if (pair.flags | group_flags) & SPELLED:
            put_value(arena, (group, key) if group_length else key, dump)
            spelling_length = arena.size - start - key_length
        if group_length > KEY_BYTES or spelling_length > RECORD_BYTES:
            raise rules.too_large(group_length, spelling_length)
        cdef size_t first_length = self.put_first(encoded + pair.key_length, pair.value_length)

        cdef Held* held = <Held*>(arena.data + offset)
        held[0] = Held(key_length, group_length, spelling_length, first_length, 0, 1, 0)
        arena.size = offset + held_size(held)
        if pair.bucket >= 0:
            held.bucket = pair.bucket
        elif self.place is not None:
            held.bucket = rules.checked_partition(self.place(group), key, None, self.buckets)
        elif self.cuts is not None:
            held.bucket = self.cuts_below(Span(bytes_of(held), group_length or pair.key_length))
        elif group_flags & WRAPPED:
            held.bucket = stable_hash(group) % self.buckets
        elif group_length:
            held.bucket = hash_padded(bytes_of(held), group_length) % self.buckets
        else:
            held.bucket = pair.hash % self.buckets
        return offset

    cdef inline Py_ssize_t put_first(self, const uint8_t* value, size_t length) except -1:
        """Put a key's first value just past the arena's end, and return its length there."""
        cdef Reader reader = Reader(value, value + length)
        cdef size_t state_bytes = 0 if self.folding is None else self.folding.state_bytes()
        reserve(&self.arena, length + state_bytes + 4)
        cdef uint8_t* at = self.arena.data + self.arena.size
        if state_bytes:
            at[0] = FOLDED
            if self.folding.fold(<State*>memset(at + 1, 0, state_bytes), &reader):
                return 1 + state_bytes
        copy_padded(at, value, length)
        return length

    cdef int cuts_below(self, Span key) noexcept:
        """A binary search whose steps are arithmetic, since their outcomes cannot be predicted."""
        cdef int low = 0, count = PyList_GET_SIZE(self.cuts), half
        cdef bint is_above
        while count:
            half = count // 2
            is_above = compare(key, span_of(<bytes>PyList_GET_ITEM(self.cuts, low + half))) >= 0
            low += is_above * (count - half)
            count = half
        return low

    cdef int resize(self, size_t slot_count) except -1:
        cdef Bytes table = UNALLOCATED
        cdef size_t old, at
        reserve(&table, slot_count * sizeof(Slot) - SLACK)  # Nothing reads past the last slot.
        cdef Slot* slots = <Slot*>memset(table.data, 0, slot_count * sizeof(Slot))
        for old in range(self.slot_count):
            if self.slots[old].end:
                at = self.slots[old].hash & (slot_count - 1)
                while slots[at].end:
                    at = (at + 1) & (slot_count - 1)
                slots[at] = self.slots[old]
        release(&self.table)
        self.table, self.slots, self.slot_count = table, slots, slot_count
        return 0

    cdef list sort(self):
        """Fill `items`, sorted by bucket and then key, and return where each bucket ends."""
        cdef size_t offset = 0, index, start = 0, later_offset = 0, repeats
        cdef Held* held
        cdef Item item
        reserve(&self.items, self.key_count * sizeof(Item))
        reserve(&self.spare, self.key_count * sizeof(Item))
        reserve(&self.gathered, self.later_bytes)
        cdef Item* items = <Item*>self.items.data
        cdef Item* spare = <Item*>self.spare.data
        cdef bytearray counts = bytearray(self.buckets * sizeof(uint32_t))
        cdef uint32_t* ends = <uint32_t*><char*>counts
        while offset < self.arena.size:
            held = <Held*>(self.arena.data + offset)
            ends[held.bucket] += 1
            offset += held_size(held)
        for index in range(<size_t>self.buckets):
            ends[index], start = start, start + ends[index]
        offset = 0
        while offset < self.arena.size:
            held = <Held*>(self.arena.data + offset)
            item = Item(0, offset, later_offset)
            item.word = word_at(self.arena.data, item, 0)
            items[ends[held.bucket]] = item
            ends[held.bucket] += 1
            if repeats := unlogged_repeats(held):
                memset(self.gathered.data + later_offset, first_value(held)[0], repeats)
                later_offset += repeats
            # From here on, `later_length` is the cursor with which `gather` writes.
            held.later_length, later_offset = later_offset, later_offset + held.later_length
            offset += held_size(held)
        start = 0
        for index in range(<size_t>self.buckets):
            sort_items(self.arena.data, items + start, spare, ends[index] - start, 0)
            start = ends[index]
        release(&self.spare)
        return [ends[index] for index in range(<size_t>self.buckets)]

    cdef int gather(self) except -1:
        """Move the logged values to `gathered`, where those of one key lie side by side."""
        cdef size_t at = 0
        cdef Logged logged
        cdef Held* held
        while at < self.log.size:
            memcpy(&logged, self.log.data + at, sizeof(Logged))
            at += sizeof(Logged)
            held = <Held*>(self.arena.data + logged.offset)
            if logged.length == 1:
                self.gathered.data[held.later_length] = self.log.data[at]
            else:
                memcpy(self.gathered.data + held.later_length, self.log.data + at, logged.length)
            held.later_length += logged.length
            at += logged.length
        release(&self.log)
        return 0

    cdef int write_key(self, BlockWriter writer, Item* item) except -1:
        """Write an entry of the item's key. Return 1 if it has values left for another."""
        cdef Held* held = <Held*>(self.arena.data + item.offset)
        cdef Entry entry
        cdef const uint8_t* start = self.gathered.data + item.later_offset
        cdef const uint8_t* end = self.gathered.data + held.later_length
        cdef const uint8_t* stop = end
        entry.key = Span(bytes_of(held), held.key_length)
        entry.spelling = Span(entry.key.data + held.key_length, held.spelling_length)
        entry.values = Span(entry.spelling.data + held.spelling_length, held.first_length)
        entry.group_length, entry.records = held.group_length, held.records
        if held.first_length and entry.values.data[0] == FOLDED:
            self.scratch.size = 0
            self.folding.put_states(&self.scratch, <State*>(entry.values.data + 1))
            entry.values = span_in(&self.scratch)
        if entry.values.size + <size_t>(end - start) > BLOCK_BYTES:
            stop, entry.records = start, held.first_length > 0
            while entry.values.size + <size_t>(stop - start) < BLOCK_BYTES:
                stop = skip_value(stop, end)
                entry.records += 1
            held.first_length = 0
            held.records -= entry.records
            item.later_offset += stop - start
        writer.add(&entry, Span(start, stop - start))
        return stop < end

    def drain(self):
        cdef BlockWriter writer = BlockWriter()
        cdef size_t index = 0, end
        cdef Item* items
        cdef uint8_t* ahead
        ends = self.sort()
        self.gather()
        items = <Item*>self.items.data
        for bucket, end in enumerate(ends):
            while index < end:
                if index + PREFETCH_DISTANCE < self.key_count:
                    ahead = self.arena.data + items[index + PREFETCH_DISTANCE].offset
                    prefetch(ahead)
                    prefetch(ahead + 64)
                    prefetch(ahead + 128)
                    prefetch(self.gathered.data + items[index + PREFETCH_DISTANCE].later_offset)
                if not self.write_key(writer, &items[index]):
                    index += 1
                if index == end:
                    writer.finish()
                if writer.finished:
                    for block, records in writer.take_finished():
                        yield bucket, block, records
        self.release_all()
        self.has_unfolded = False
        self.resize(FIRST_SLOTS)
