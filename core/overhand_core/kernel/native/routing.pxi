# Writing by folder: finding each item's folder, and giving each folder's items to its own file.

cdef enum:
    MOST_FOLDERS_REMEMBERED = 65536


@cython.final
cdef class FolderKeying(ItemSink):
    cdef tuple names, types
    cdef dict folders  # by the cells that name them

    def __init__(self, Sink out not None, explain, folder_of, tuple names not None):
        from datetime import date

        super().__init__(out, explain, folder_of)
        self.names, self.folders = names, {}
        # Equal values of these types are spelt alike, unlike 1 and True, or times in two zones.
        self.types = str, int, date, type(None)

    cdef object cell_in(self, dict row, object name):
        """Something that stands for the cell's spelling, or else this sink itself."""
        cell = row.get(name, self)
        if type(cell) is str or type(cell) in self.types:
            return cell
        return (type(cell), repr(cell)) if type(cell) is bool or type(cell) is float else self

    cdef int take(self, object key, object item) except -1:
        cdef bint is_plain = type(item) is dict
        if is_plain and len(self.names) == 1:
            cells = self.cell_in(item, self.names[0])
            is_plain = cells is not self
        elif is_plain:
            cells = tuple([self.cell_in(item, name) for name in self.names])
            is_plain = self not in cells
        folder = self.folders.get(cells) if is_plain else None
        if folder is None:
            folder = self.function(item)
            if is_plain and len(self.folders) < MOST_FOLDERS_REMEMBERED:
                self.folders[cells] = folder
        return self.out.give(folder, item)


@cython.final
cdef class Routing(Sink):
    cdef object sink_for, key
    cdef Sink out
    # `scratch` has the key as it was last encoded, if it was.

    def __init__(self, sink_for):
        self.sink_for, self.takes_encoded = sink_for, True

    cdef int turn_to(self, object key) except -1:
        if self.out is None or key != self.key:
            self.settle()
            self.out, self.key = self.sink_for(key), key
            self.scratch.size = 0
        return 0

    cdef int put(self, object key, object value) except -1:
        self.turn_to(key)
        return self.out.give(None, value)

    cdef int put_encoded(self, Span key, Span value) except -1:
        if not same(key, span_in(&self.scratch)):
            self.turn_to(decoded(key))
            self.scratch.size = 0
            put_span(&self.scratch, key)
        return self.out.give_encoded(NONE, value)

    cdef int settle(self) except -1:
        return 0 if self.out is None else self.out.settle()
