# Dates and datetimes from Arrow's counts since 1970. pyarrow takes ten times as long for each.
cdef enum:
    DAYS_BEFORE_1970 = 719468  # since 1 March of the year 0
    DAYS_IN_400_YEARS = 146097

cdef int64_t MICROSECONDS_A_DAY = 86_400_000_000


cdef inline (int, int, int) civil_date(int64_t days) except *:
    """Years are counted from March, so that a leap day is a year's last."""
    if not -719162 <= days <= 2932896:
        raise OverflowError("date value out of range")
    cdef int era = (days + DAYS_BEFORE_1970) // DAYS_IN_400_YEARS
    cdef int day = (days + DAYS_BEFORE_1970) % DAYS_IN_400_YEARS
    cdef int year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    day -= 365 * year + year // 4 - year // 100
    cdef int month = (5 * day + 2) // 153
    day -= (153 * month + 2) // 5
    return 400 * era + year + (month >= 10), (month + 2) % 12 + 1, day + 1


cdef object datetime_at(int64_t microseconds, object zone):
    cdef int64_t days = microseconds // MICROSECONDS_A_DAY, time = microseconds % MICROSECONDS_A_DAY
    cdef int year, month, day
    if time < 0:  # C rounds towards zero.
        days, time = days - 1, time + MICROSECONDS_A_DAY
    year, month, day = civil_date(days)
    cdef int second = time // 1_000_000
    in_utc = datetime_new(
        year, month, day, second // 3600, second // 60 % 60, second % 60, time % 1_000_000, zone
    )
    return in_utc if zone is None else zone.fromutc(in_utc)


def times_of(Column counts not None, bint are_days, zone=None):
    cdef Py_ssize_t row
    cdef int year, month, day
    cdef list times = [None] * counts.length
    if counts.kind != INTS:
        raise ValueError("the counts must be ints")
    for row in range(counts.length):
        if counts.is_none(row):
            continue
        if are_days:
            year, month, day = civil_date(counts.whole(row))
            times[row] = date_new(year, month, day)
        else:
            times[row] = datetime_at(counts.whole(row), zone)
    return times
