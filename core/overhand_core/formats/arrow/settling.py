"""The one type for a column that has carried several, as from files of different ages."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped]

from .types import from_arrow_type, has_order, is_list

_MOST_CATEGORIES = 4096  # Each row group would repeat them all.


def settled(likes: Sequence[Any]) -> Any:
    """Takes and gives arrays with no cells. None if the types differ in more than their room."""
    likes = [like for like in likes if like.type != pa.null()] or likes
    if len(likes) < 2:
        return likes[0] if likes else None
    if all(pa.types.is_dictionary(like.type) for like in likes):
        coded = _settled_categories(likes)
        if coded is not None:
            return coded
    kinds = [like.type for like in likes]
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    filled = [from_arrow_type(kind) for kind in kinds if not _is_unfilled(kind)]
    if any(kind != filled[0] for kind in filled):
        return None
    if any(map(has_order, kinds)):  # Nested categories would lose theirs.
        return None
    try:
        return pa.nulls(0, _roomiest(kinds))
    except pa.ArrowException:
        return None


def _is_unfilled(kind: Any) -> bool:
    """Whether it is the type of nothing but None and empty lists."""
    return bool(_is_unfilled(kind.value_type) if is_list(kind) else pa.types.is_null(kind))


def _roomiest(kinds: Sequence[Any]) -> Any:
    schemas = [pa.schema({"": kind}) for kind in kinds]
    return pa.unify_schemas(schemas, promote_options="permissive").types[0]


def _settled_categories(likes: Sequence[Any]) -> Any:
    """Ordered categories settle only if one list has all the others', in their order."""
    kind = likes[0].type
    values = settled([like.dictionary[:0] for like in likes])
    if values is None or any(like.type.ordered != kind.ordered for like in likes):
        return None
    index = _roomiest([like.type.index_type for like in likes])
    lists = [like.dictionary.cast(values.type) for like in likes]
    if kind.ordered:
        categories = max(lists, key=len)
        if not all(categories.filter(_among(categories, own)).equals(own) for own in lists):
            return None
    else:
        categories = pa.concat_arrays(lists).unique()
    if len(categories) > 1 << (index.bit_width - pa.types.is_signed_integer(index)):
        index = pa.int32()
    if len(categories) > _MOST_CATEGORIES and not kind.ordered:
        categories = categories[:0]
    return pa.DictionaryArray.from_arrays(pa.array([], index), categories, ordered=kind.ordered)


def _among(values: Any, others: Any) -> Any:
    from pyarrow import compute

    return compute.is_in(values, others)
