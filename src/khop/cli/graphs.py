"""``khop import`` and ``khop partition``."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from khop.cli.console import Display, show
from khop.errors import DGLError


def _column(text: str, *names: str) -> Any:
    return Option(*names, metavar="COL", help=text)


def _file(text: str) -> Any:
    return Option(metavar="FILE", help=text)


def _name(text: str) -> Any:
    return Option(metavar="NAME", help=text)


def import_(
    out: Annotated[Path, Option(metavar="GRAPH", help="The graph folder to write.")],
    database: Annotated[
        Path | None,
        Argument(
            help="A folder of tables or a SQLite file, to propose a schema for; "
            "or a graph in DGL's chunked format."
        ),
    ] = None,
    schema: Annotated[Path | None, _file("A database's tables, keys, times and links.")] = None,
    edges: Annotated[
        list[Path] | None,
        _file("The edge table: a file, a folder or a pattern. Repeat it to join several."),
    ] = None,
    nodes: Annotated[
        list[Path] | None, _file("The node table, given likewise, or TYPE=FILE for each type.")
    ] = None,
    id_: Annotated[
        str | None, _column("The nodes' ids: a name, or a position from 0.", "--id")
    ] = None,
    label: Annotated[str | None, _column("The nodes' classes, which may have gaps.")] = None,
    features: Annotated[
        list[Path] | None, _file("A .npy with a row for each node, or a .json of lists by id.")
    ] = None,
    src: Annotated[str | None, _column("The edges' sources: a name, or a position from 0.")] = None,
    dst: Annotated[str | None, _column("The edges' destinations.")] = None,
    src_type: Annotated[str | None, _name("The type of the sources, such as user.")] = None,
    dst_type: Annotated[str | None, _name("The type of the destinations, such as item.")] = None,
    node_type: Annotated[str | None, _name("Which of those two the node table lists.")] = None,
    relation: Annotated[str | None, _column("The edges' relations, for rgcn.")] = None,
    undirected: Annotated[bool, Option("--undirected", help="Add each edge's reverse.")] = False,
    column: Annotated[
        list[str] | None,
        Option(metavar="COL=KIND", help="number, boolean, category, vector, time or ignore."),
    ] = None,
    separator: Annotated[str | None, Option(help='A character, "tab" or "whitespace".')] = None,
    header: Annotated[bool | None, Option(help="Whether the first row names columns.")] = None,
    decimal: Annotated[str | None, Option(help='"." or ",".')] = None,
    time_format: Annotated[str | None, Option(help="For times not in ISO 8601.")] = None,
    encoding: Annotated[str, Option(help="Of the text files.")] = "utf-8",
    missing: Annotated[
        list[str] | None, Option(help="Another spelling of a gap, such as -999. May be repeated.")
    ] = None,
    short_rows: Annotated[
        bool, Option("--short-rows", help="Read the cells that a row lacks as gaps.")
    ] = False,
    quotes: Annotated[
        bool | None, Option(help="Whether quotes enclose cells, or are plain text.")
    ] = None,
    edge_sheet: Annotated[str | None, _name("The edges' sheet in an Excel workbook.")] = None,
    node_sheet: Annotated[str | None, _name("The nodes' sheet in an Excel workbook.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a graph in --out.")] = False,
) -> None:
    """Turn tables into a graph folder. What is not said is worked out from the files.

    Give a database, its --schema, a chunked graph, or --edges.
    """
    said = {
        "separator": "\t" if separator in ("tab", r"\t") else separator,
        "header": header,
        "decimal": decimal,
        "time_format": time_format,
        "encoding": None if encoding == "utf-8" else encoding,
        "missing": missing or None,
        "short_rows": short_rows or None,
        "quotes": quotes,
    }
    reading: dict[str, Any] = {name: value for name, value in said.items() if value is not None}
    if sum(map(bool, (database, schema, edges))) != 1:
        raise BadParameter("give one of a folder or SQLite file, --schema and --edges")
    if source := database or schema:
        from khop.tables.chunked import find_metadata

        for_graphs = {
            "nodes": nodes,
            "id": id_,
            "label": label,
            "features": features,
            "column": column,
            "src": src,
            "dst": dst,
            "relation": relation,
            "undirected": undirected,
            "src-type": src_type,
            "dst-type": dst_type,
            "node-type": node_type,
            "edge-sheet": edge_sheet,
            "node-sheet": node_sheet,
        }
        if metadata := database and find_metadata(database):
            given = [name for name, value in for_graphs.items() if value and name != "label"]
            for name, value in reading.items():
                given.append(("no-" if value is False else "") + name.replace("_", "-"))
            if given:
                raise DGLError(f"--{given[0]} is for tables. {metadata} describes this graph.")
            return _import_chunked(metadata, out, label, overwrite)
        if flag := next(filter(for_graphs.get, for_graphs), None):
            raise DGLError(f"--{flag} goes with --edges. A database's schema says such things.")
        return _import_database(source, out, overwrite, reading)
    if not nodes and (id_ or label):
        raise DGLError("--id and --label name columns of a node table, so give --nodes too.")
    if not nodes and node_sheet:
        raise DGLError("--node-sheet names the sheet of a node table, so give --nodes too.")
    if features and len(features) > 1:
        raise DGLError("--features takes one file.")
    files = _by_type(nodes or [], (src_type, dst_type))
    if len(files) == 1 and None not in files:
        node_type = node_type or next(iter(files))
    elif len(files) > 1 and None not in files and not (id_ or label or features or node_sheet):
        node_type = node_type or src_type
    edge_type, own_type = _types(src_type, dst_type, node_type, bool(nodes or features))
    own_files = [*files.pop(None, []), *files.pop(own_type.get("ntype"), [])]
    if not own_files and (id_ or label or node_sheet):
        raise DGLError(f"--nodes gives no table of {node_type}, which --node-type names.")
    from khop.tables import EdgeTable, NodeTable, import_tables

    edge_table = EdgeTable(
        edges,
        src=src,
        dst=dst,
        undirected=undirected,
        columns={relation: "relation"} if relation else {},
        sheet=edge_sheet,
        **edge_type,
        **reading,
    )
    own_table = NodeTable(
        own_files or None,
        id=id_,
        features=features[0] if features else None,
        columns={label: "label"} if label else {},
        sheet=node_sheet,
        **own_type,
        **reading,
    )
    node_tables = [NodeTable(paths, ntype=str(ntype), **reading) for ntype, paths in files.items()]
    node_tables += [own_table] if own_files or features else []
    _add_kinds(column or [], [edge_table, *node_tables])
    with Display("Importing") as display:
        stored = import_tables(
            out, edge_table, node_tables, overwrite=overwrite, progress=display.progress
        )
    _show_written(out, stored.part_config)


def _import_database(source: Path, out: Path, overwrite: bool, reading: dict[str, Any]) -> None:
    from khop.tables.database import import_source
    from khop.tables.proposing import SCHEMA_FILE, Proposal

    def announce(proposal: Proposal) -> None:
        show("Guessed from names and values:")
        for guess in proposal.guesses:
            show(f"  {guess}")
        path = out / SCHEMA_FILE
        again = shlex.join(["--schema", str(path), "--out", str(out), "--overwrite"])
        show(f"To correct a guess, edit {path} and run: khop import {again}")

    with Display("Importing"):
        stored = import_source(out, source, overwrite, reading, announce)
    _show_written(out, stored.part_config)


def _import_chunked(metadata: Path, out: Path, label: str | None, overwrite: bool) -> None:
    from khop.tables.chunked import import_chunked

    with Display("Importing") as display:
        stored = import_chunked(out, metadata, label, overwrite, display.progress)
    _show_written(out, stored.part_config)


def _show_written(out: Path, config: Path) -> None:
    from khop.cli.describe import describe_partition

    show(f"Wrote {out}")
    for line in describe_partition(config):
        show(line)


def _by_type(nodes: list[Path], types: tuple[str | None, ...]) -> dict[str | None, list[Path]]:
    """Sort the files of --nodes by the type that TYPE=FILE gives them, or ``None``."""
    files: dict[str | None, list[Path]] = {}
    for path in nodes:
        ntype, _, file = str(path).partition("=")
        # Spark names folders "key=value".
        if file and not path.exists() and ntype in types:
            files.setdefault(ntype, []).append(Path(file).expanduser())
        elif file and not path.exists() and Path(file).exists():
            raise DGLError(f"--nodes names the type {ntype}, but no --src-type or --dst-type does.")
        else:
            files.setdefault(None, []).append(path)
    return files


def _types(
    src: str | None, dst: str | None, listed: str | None, has_nodes: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options that give the edge table and the node table their types."""
    if (src, dst, listed) == (None, None, None):
        return {}, {}
    if not (src and dst):
        raise DGLError("Name both types, with --src-type and --dst-type.")
    if listed is not None and not has_nodes:
        raise DGLError("--node-type names the type of a node table, so give --nodes too.")
    listed = src if listed is None and (src == dst or not has_nodes) else listed
    if listed not in (src, dst):
        raise DGLError(f"Say with --node-type whether the nodes meant are {src} or {dst}.")
    return {"etype": (src, "to", dst)}, {"ntype": listed}


def _add_kinds(settings: list[str], tables: list[Any]) -> None:
    """Give each ``COL=KIND`` to the tables that have such a column."""
    from khop.tables.naming import normal_name
    from khop.tables.rows import Rows

    if not settings:
        return
    found = [(Rows(table).names, table.columns) for table in tables if table.path]
    for setting in settings:
        name, _, kind = setting.rpartition("=")
        owners = [kinds for names, kinds in found if normal_name(name) in names]
        if not owners:
            known = [name for names, _ in found for name in names[:30]]
            raise DGLError(f"--column takes COL=KIND with one of {known}, not {setting!r}.")
        for kinds in owners:
            if normal_name(name) in map(normal_name, kinds):
                raise DGLError(f"The column {name!r} is given two kinds.")
            kinds[name] = kind.lower()


def partition(
    graph: Annotated[Path, Argument(help="A folder that `khop import` wrote.")],
    parts: Annotated[int, Option(min=1, metavar="K", help="How many parts.")],
    out: Annotated[Path, Option(metavar="PARTS", help="The folder to write.")],
    method: Annotated[
        Literal["auto", "metis", "stream"], Option(help="auto streams what METIS cannot hold.")
    ] = "auto",
    balance: Annotated[str | None, _column("Spread each value of this column evenly.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace parts in --out.")] = False,
) -> None:
    """Split a graph folder into parts of even size with few edges between them."""
    from khop.tables import partition_folder
    from khop.tables.naming import normal_name

    with Display("Partitioning") as display:
        summary = partition_folder(
            graph,
            parts,
            out,
            method=method,
            balance=balance and normal_name(balance),
            overwrite=overwrite,
            progress=display.progress,
        )
    share = summary.cut_edges / max(sum(summary.edges), 1)
    show(
        f"Wrote {parts} part(s) of {min(summary.nodes):,} to {max(summary.nodes):,} nodes to "
        f"{out}; {summary.method} cut {share:.1%} of the edges"
    )
