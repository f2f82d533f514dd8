"""Delivers the same spans in every order."""

import itertools

from support.books import Books


def each_order(new_store, *messages):
    """The total after these (library, span) pairs arrive one by one, which must be the same in every order."""
    totals = []
    for order in itertools.permutations(messages):
        books = Books(new_store(), task_attributes=["session.id"])
        for library, one in order:
            books.send(one, library=library)
            books.processor.ledger.catch_up()
        totals.append(books.total())
        books.processor.close()
    assert all(total == totals[0] for total in totals)
    return totals[0]
