"""From the options of `hadoop jar hadoop-streaming.jar` to a job and its input."""

import argparse
import dataclasses
import functools
import glob
import re
from pathlib import Path
from typing import Any

from overhand_core.errors import UsageError
from overhand_core.files import filesystem

from . import key_fields, shipping
from .command import split_command
from .configuration import Configuration, named_values
from .job import AGGREGATE, CommandSpec, StreamingJob
from .lines import UnsplitLines

_BLOCK_BYTES = 128 << 20
_PHASES = ("map", "reduce")
_CODECS = {
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "GzipCodec": "gzip",
    "BZip2Codec": "bzip2",
    "ZStandardCodec": "zstd",
}
_JAVA_CLASS = re.compile(r"([a-z_]\w*\.){2,}[A-Z]\w*(\$\w+)*")
_COMPRESS = "mapreduce.output.fileoutputformat.compress"
_COMPARATOR = "mapreduce.job.output.key.comparator.class"
_KEY_FIELD_SEPARATOR = "mapreduce.map.output.key.field.separator"
_RULES_FOR_KEYS = (
    _COMPARATOR,
    _KEY_FIELD_SEPARATOR,
    "mapreduce.partition.keycomparator.options",
    "mapreduce.partition.keypartitioner.options",
    "num.key.fields.for.partition",
    "stream.map.output.field.separator",
    "stream.num.map.output.key.fields",
)


def inputs_of(options: argparse.Namespace) -> list[str]:
    """Each -input is a list with commas, and its globs may have {a,b}."""
    paths = []
    for given in options.input:
        for pattern in re.findall(r"(?:\{[^}]*\}|[^,])+", given):
            pattern = shipping.local_path(pattern)
            # Hadoop's globs negate with ^ and escape with a backslash.
            as_glob = re.sub(
                r"\\(.)", lambda found: glob.escape(found[1]), pattern.replace("[^", "[!")
            )
            choices = [pattern] if Path(pattern).exists() else _expand_braces(as_glob)
            paths += [path for path in choices if next(filesystem.find(path), None)] or choices[:1]
    return paths


def _expand_braces(pattern: str) -> list[str]:
    if not (found := re.search(r"\{([^{}]*)\}", pattern)):
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    return [path for part in found[1].split(",") for path in _expand_braces(before + part + after)]


def make_job(options: argparse.Namespace, inputs: list[str], folder: Path) -> StreamingJob:
    """`folder` holds the shipped files until the job is submitted."""
    config = Configuration(options.properties)
    if options.numReduceTasks is not None:
        config.values["mapreduce.job.reduces"] = options.numReduceTasks
    if options.reducer == "NONE":
        config.values["mapreduce.job.reduces"] = "0"
    files = options.file + _listed(*options.files, config.text("mapreduce.job.cache.files"))
    archives = _listed(*options.archives, config.text("mapreduce.job.cache.archives"))
    shipped = shipping.stage(files, archives, folder)
    mapper = _program(config, "map", _command("-mapper", options.mapper, "IdentityMapper", shipped))
    reducer = _program(
        config, "reduce", _command("-reducer", options.reducer, "IdentityReducer", shipped)
    )
    combiner = _command("-combiner", options.combiner, "IdentityReducer", shipped)
    reader = _class_name(
        "-inputformat", options.inputformat, "TextInputFormat", "KeyValueTextInputFormat"
    )
    _class_name("-outputformat", options.outputformat, "TextOutputFormat")
    has_keys = reader == "KeyValueTextInputFormat"
    line_separator = config.separator(
        "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
    )
    job = StreamingJob(
        mapper,
        # Hadoop treats a combiner's lines as it does a reducer's.
        dataclasses.replace(reducer, text=None if combiner == AGGREGATE else combiner),
        reducer,
        config.separator("mapreduce.output.textoutputformat.separator", may_be_empty=True),
        line_separator[:1] if has_keys else None,
        not config.flag("stream.map.input.ignoreKey", not has_keys),
        config.flag("stream.non.zero.exit.is.failure", True),
        config.values,
        dict(named_values("-cmdenv", options.cmdenv)),
        {phase: config.variables(phase) for phase in _PHASES},
        [(file.path.name, file.name, file.is_archive) for file in shipped],
        _order(config, is_text=mapper.text is not None or has_keys),
        _codec(config),
    )
    vars(job).update(_settings(config, options, inputs), files=[file.path for file in shipped])
    if mapper.text is not None and not (job.sends_keys or has_keys):
        vars(job).update(input_format=UnsplitLines(None))
    config.text("stream.stderr.reporter.prefix")
    config.refuse_the_unread()
    config.values.setdefault("mapreduce.job.reduces", "1")
    config.values.setdefault("mapreduce.job.name", "streaming")
    config.values["mapreduce.input.fileinputformat.inputdir"] = ",".join(options.input)
    config.values["mapreduce.output.fileoutputformat.outputdir"] = options.output
    return job


def _listed(*texts: str) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _class_name(option: str, given: str | None, *known: str) -> str:
    """The short name of one of the Java classes that Overhand can stand in for."""
    name = re.sub(r"^org\.apache\.hadoop\.([a-z]+\.)+", "", (given or known[0]).strip())
    if name not in known:
        raise UsageError(
            f"{option} {given} is not supported: it is Java. Overhand knows {', '.join(known)}."
        )
    return name


def _command(
    option: str, given: str | None, identity: str, shipped: list[shipping.Shipped]
) -> str | None:
    if given is None or given == "NONE":
        return None
    if _JAVA_CLASS.fullmatch(given) or given == identity:
        _class_name(option, given, identity)
        return None
    if not split_command(given):
        raise UsageError(f"{option} is empty.")
    program, space, rest = given.partition(" ")
    # A program that is named by its path here is called by its name there.
    here = (
        file.name for file in shipped if Path(file.original).resolve() == Path(program).resolve()
    )
    is_aggregate = given.lower() == AGGREGATE and option != "-mapper"
    return AGGREGATE if is_aggregate else next(here, program) + space + rest


def _program(config: Configuration, phase: str, text: str | None) -> CommandSpec:
    for name in (f"stream.{phase}.input", f"stream.{phase}.output"):
        if config.text(name, "text") != "text":
            raise config.refusal(name, "commands read and write lines of text")
    fields = f"stream.num.{phase}.output.key.fields"
    if not 1 <= (count := config.number(fields, 1)) < 1 << 31:
        raise config.refusal(fields, "a key has at least one field")
    return CommandSpec(
        text,
        config.separator(f"stream.{phase}.input.field.separator", may_be_empty=True),
        config.separator(f"stream.{phase}.output.field.separator"),
        count,
    )


def _order(config: Configuration, is_text: bool) -> Any:
    given = config.text(_COMPARATOR)
    specs = key_fields.parse_specs(config.text("mapreduce.partition.keycomparator.options"))
    if given:
        _class_name(f"-D {_COMPARATOR} with", given, "KeyFieldBasedComparator")
    if not given or not specs:
        return None
    if not is_text:
        raise config.refusal(
            _COMPARATOR, "the identity mapper's keys are offsets, and have no fields"
        )
    return functools.partial(key_fields.sort_key, config.separator(_KEY_FIELD_SEPARATOR), specs)


def _partitioner(config: Configuration, given: str | None) -> key_fields.HadoopPartitioner:
    configured = config.text("mapreduce.job.partitioner.class")
    name = _class_name(
        "-partitioner", given or configured, "HashPartitioner", "KeyFieldBasedPartitioner"
    )
    specs = key_fields.parse_specs(config.text("mapreduce.partition.keypartitioner.options"))
    rules = [name, *map(config.values.get, _RULES_FOR_KEYS)]
    if name == "HashPartitioner":
        return key_fields.HadoopPartitioner(key_fields.text_hash, rules)
    if "num.key.fields.for.partition" in config.values:
        count = config.number("num.key.fields.for.partition", 0)
        specs = [key_fields.KeySpec(last_field=count)] if count else []
    separator = config.separator(_KEY_FIELD_SEPARATOR)
    return key_fields.HadoopPartitioner(
        functools.partial(key_fields.key_field_hash, separator, specs), rules
    )


def _settings(
    config: Configuration, options: argparse.Namespace, inputs: list[str]
) -> dict[str, Any]:
    attempts = [config.number(f"mapreduce.{phase}.maxattempts", 0) for phase in _PHASES]
    return {
        "reducers": config.number("mapreduce.job.reduces", 1),
        "partitioner": _partitioner(config, options.partitioner),
        "split_size": _split_size(config, inputs),
        "max_attempts": max(attempts) or 4,
        "task_timeout": config.number("mapreduce.task.timeout", 600_000) / 1000 or float("inf"),
        "backup_attempts": all(
            config.flag(f"mapreduce.{phase}.speculative", True) for phase in _PHASES
        ),
        "check_combiner": False,  # The only one that could be checked is aggregate's own.
    }


def _codec(config: Configuration) -> str:
    if not config.flag(_COMPRESS, False):
        return ""
    given = config.text(f"{_COMPRESS}.codec")
    return _CODECS[_class_name(f"-D {_COMPRESS}.codec with", given, *_CODECS)]


def _split_size(config: Configuration, inputs: list[str]) -> int:
    """Hadoop's large splits, because a command such as `wc -l` or `sed 1d` can tell.

    Streaming uses Hadoop's old API, which never reads split.maxsize. The default of one map is its
    local runner's: with a cluster's two, `sed 1d` would drop a line from the middle of any file.
    """
    size = _BLOCK_BYTES
    if (maps := config.number("mapreduce.job.maps", 1)) > 1:
        size = min(
            size, sum(file.size for path in inputs for file in filesystem.find(path)) // maps
        )
    return max(size, config.number("mapreduce.input.fileinputformat.split.minsize", 1), 1)
