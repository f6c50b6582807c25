# Sorting the buffer's distinct keys: a radix sort on eight bytes of them at a time.

# A distinct key in the buffer's arena. Its bytes, its spelling and its first value follow it.
cdef struct Held:
    uint32_t key_length
    uint32_t group_length
    uint32_t spelling_length
    uint32_t first_length
    uint32_t bucket
    uint32_t records
    uint32_t later_length

cdef struct Item:
    uint64_t word  # the part of the key that is being sorted on
    uint32_t offset  # of the Held, in the arena
    uint32_t later_offset  # of its later values, once they are gathered

cdef enum:
    FEW_ITEMS = 24
    PREFETCH_DISTANCE = 8


cdef inline uint8_t* bytes_of(const Held* held) noexcept:
    return <uint8_t*>(held + 1)


cdef inline size_t held_size(const Held* held) noexcept:
    cdef size_t size = sizeof(Held) + held.key_length + held.spelling_length + held.first_length
    return (size + 3) & ~<size_t>3


cdef inline Span key_from(const uint8_t* arena, Item item, size_t depth) noexcept:
    cdef const Held* held = <const Held*>(arena + item.offset)
    depth = min(depth, held.key_length)
    return Span(bytes_of(held) + depth, held.key_length - depth)


cdef inline uint64_t word_at(const uint8_t* arena, Item item, size_t depth) noexcept:
    cdef Span rest = key_from(arena, item, depth)
    return swap_bytes(load_word(rest.data, rest.size))


cdef void insertion_sort(const uint8_t* arena, Item* items, size_t count, size_t depth) noexcept:
    cdef size_t done, at
    cdef Item item
    for done in range(count):  # Any tie will need the keys themselves.
        prefetch(arena + items[done].offset + sizeof(Held) + depth)
    for done in range(1, count):
        item = items[done]
        at = done
        while at and items[at - 1].word >= item.word:
            if items[at - 1].word == item.word:
                if compare(key_from(arena, items[at - 1], depth), key_from(arena, item, depth)) < 0:
                    break
            items[at] = items[at - 1]
            at -= 1
        items[at] = item


cdef void sort_items(
    const uint8_t* arena, Item* items, Item* spare, size_t count, size_t depth
) noexcept:
    """Sort distinct keys that share their first `depth` bytes, and whose words hold the next."""
    cdef uint32_t[256] ends
    cdef size_t index, start, size, largest_start, largest_size
    cdef uint64_t differing
    cdef int shift, digit
    while count > FEW_ITEMS:
        differing = 0
        for index in range(count):
            differing |= items[index].word ^ items[0].word
        if not differing:
            depth += 8
            if depth > 2 * KEY_BYTES:  # Only a hook that changed its key can make two equal.
                return
            for index in range(count):
                items[index].word = word_at(arena, items[index], depth)
            continue
        shift = 56
        while shift and not differing >> (shift + 7):
            shift -= 1
        memset(ends, 0, sizeof(ends))
        for index in range(count):
            ends[(items[index].word >> shift) & 0xFF] += 1
        start = largest_start = largest_size = 0
        for digit in range(256):
            size, ends[digit] = ends[digit], start
            if size > largest_size:
                largest_start, largest_size = start, size
            start += size
        for index in range(count):
            digit = (items[index].word >> shift) & 0xFF
            spare[ends[digit]] = items[index]
            ends[digit] += 1
        memcpy(items, spare, count * sizeof(Item))
        start = 0
        for digit in range(256):
            if ends[digit] - start > 1 and start != largest_start:
                sort_items(arena, items + start, spare, ends[digit] - start, depth)
            start = ends[digit]
        # Looping on the largest part keeps the recursion logarithmic.
        items, count = items + largest_start, largest_size
    insertion_sort(arena, items, count, depth)
