"""Finding queries that would give other rows if they were read again by key, a chunk at a time."""

from itertools import pairwise

from sqlglot import exp

from batchwright.databases.tokens import Token

_RANDOM = {"RANDOM", "RANDOMBLOB", "RANDOM_NORMAL", "GEN_RANDOM_UUID", "UUID_GENERATE_V4", "UUIDV4", "UUIDV7"}
_AGGREGATES = {
    *("COUNT", "SUM", "TOTAL", "AVG", "MIN", "MAX", "STDDEV", "VARIANCE", "PERCENTILE", "EVERY", "BOOL_AND", "BOOL_OR"),
    *("GROUP_CONCAT", "AGGREGATE_STRINGS", "XMLAGG", "JSON_ARRAYAGG", "JSON_OBJECTAGG"),
    *("JSON_GROUP_ARRAY", "JSON_GROUP_OBJECT", "JSONB_GROUP_ARRAY", "JSONB_GROUP_OBJECT"),
}


def is_aggregate_name(name: str) -> bool:
    name = name.upper()
    return name in _AGGREGATES or name.removesuffix("_STRICT").removesuffix("_UNIQUE").endswith("_AGG")


def random_part(tokens: list[Token]) -> str | None:
    """Return any part of the query that would choose other rows each time. A random output column is allowed."""
    outer_clause = ""
    for token, following in pairwise(tokens):
        outer_clause = outer_clause if token.depth else token.clause
        if token.word == "TABLESAMPLE":
            return token.word
        if token.word in _RANDOM and following.text == "(" and outer_clause != "SELECT":
            return f"{token.text}()"
    return None


def cross_row_word(tokens: list[Token]) -> str | None:
    """Return a word by which a row may depend on other rows. This judges the queries that cannot be parsed."""
    for token, following in pairwise(tokens):
        word = token.word
        if word in ("OVER", "GROUP") or (word == "SELECT" and following.word == "DISTINCT"):
            return {"OVER": "a window function", "GROUP": "GROUP BY", "SELECT": "DISTINCT"}[word]
        if is_aggregate_name(word) and following.text == "(":
            return "an aggregate"
        if word in ("LIMIT", "OFFSET") and token.depth:
            return "LIMIT in a subquery"
    return None


def cross_row_part(tree: exp.Expr, *, only_subqueries: bool = False) -> str | None:
    """Return the part of the query that makes a row depend on other rows, if it has one.

    Such a query would scan its table again for each chunk, and change its answer as the job writes. A subquery that
    refers to the outer row is harmless.
    """
    for query in tree.find_all(exp.Select, exp.SetOperation):
        if only_subqueries and query is tree:
            continue
        if (part := _whole_table_part(query)) and not _is_correlated(query):
            return part
    return None


def _whole_table_part(query: exp.Query) -> str | None:
    """Name the aggregate, window function, GROUP BY, DISTINCT or LIMIT of this query itself, if it has one."""
    for node in query.find_all(exp.Window, exp.AggFunc, exp.Anonymous):
        if node.parent_select is query and (isinstance(node, exp.Window) or _is_aggregate(node)):
            is_window = isinstance(node, exp.Window) or node.find_ancestor(exp.Window)
            return "a window function" if is_window else "an aggregate"
    if query.args.get("group"):
        return "GROUP BY"
    is_membership_test = query.find_ancestor(exp.In, exp.Exists) is not None
    if isinstance(query, exp.Select) and query.args.get("distinct") and not is_membership_test:
        return "DISTINCT"
    if query.args.get("limit") or query.args.get("offset"):
        return "LIMIT in a subquery"
    return None


def _is_aggregate(call: exp.Expr) -> bool:
    if isinstance(call, exp.AggFunc):
        # With two arguments, SQLite's min and max are not aggregates.
        return not (isinstance(call, exp.Min | exp.Max) and call.expressions)
    # sqlglot does not know every aggregate. Whatever its name, only an aggregate can have FILTER or DISTINCT.
    if isinstance(call.parent, exp.Filter) or any(isinstance(each, exp.Distinct) for each in call.expressions):
        return True
    # SQLite's total takes one argument, so a function of that name with more is the user's own.
    return is_aggregate_name(call.name) and (call.name.upper() != "TOTAL" or len(call.expressions) == 1)


def _is_correlated(query: exp.Query) -> bool:
    """Tell whether the query refers to a table of an enclosing query."""
    own = {source.alias_or_name.lower() for source in query.find_all(exp.Table, exp.Subquery, exp.Lateral, exp.Unnest)}
    return any(column.table and column.table.lower() not in own for column in query.find_all(exp.Column))
