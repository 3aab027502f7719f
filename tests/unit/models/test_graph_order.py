"""The training graph has no race conditions.

TensorFlow runs operations in any order that the graph allows. A race affects one step in thousands, so these tests
inspect the optimized graph instead of running it repeatedly.
"""

import collections
import graphlib

import keras
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from tests.unit.models import tiny

pytestmark = pytest.mark.slow


def get_producer(edge):
    return edge.lstrip("^").partition(":")[0]


@pytest.fixture(scope="module", params=tiny.METHODS)
def nodes(request):
    model = tiny.METHODS[request.param]()
    context.enable_run_metadata()
    try:
        model.fit(tiny.make_pair(), steps_per_epoch=1, verbose=0)
        graphs = [function.post_optimization_graph for function in context.export_run_metadata().function_graphs]
    finally:
        context.disable_run_metadata()
    (step,) = (graph for graph in graphs if any(node.op == "AssignSubVariableOp" for node in graph.node))
    return {node.name: node for node in step.node}


def test_no_variable_is_used_while_it_may_be_changing(nodes):
    inputs = {name: set(map(get_producer, node.input)) for name, node in nodes.items()}
    before, uses = {}, collections.defaultdict(list)
    for name in graphlib.TopologicalSorter(inputs).static_order():
        before[name] = inputs[name].union(*(before[other] for other in inputs[name]))
        if nodes[name].op.endswith("VariableOp"):
            uses[nodes[name].input[0]].append(name)
    pairs = [
        (first, second)
        for names in uses.values()
        for index, second in enumerate(names)
        for first in names[:index]
        if {nodes[first].op, nodes[second].op} != {"ReadVariableOp"}
    ]
    assert len(pairs) > 20
    assert [(first, second) for first, second in pairs if first not in before[second]] == []


def test_no_sum_depends_on_the_order_in_which_its_inputs_are_released(nodes):
    # AddN starts from the first input that nothing else still needs. Only the first two inputs commute exactly.
    readers = collections.Counter(edge for node in nodes.values() for edge in node.input)
    sums = [node for node in nodes.values() if node.op == "AddN"]
    assert sums
    sums = [node for node in sums if node.attr["N"].i > 2]
    assert [node.name for node in sums if min(readers[edge] for edge in node.input[:2]) > 1] == []


@pytest.mark.parametrize("user_value", [None, True, False])
def test_fit_leaves_the_users_optimiser_options_as_they_were(user_value):
    def interrupt(logs):
        raise KeyboardInterrupt

    tf.config.optimizer.set_experimental_options({"dependency_optimization": user_value})
    try:
        before = tf.config.optimizer.get_experimental_options()
        with pytest.raises(KeyboardInterrupt):
            tiny.make_dann().fit(
                tiny.make_pair(), callbacks=[keras.callbacks.LambdaCallback(on_train_begin=interrupt)], verbose=0
            )
        assert tf.config.optimizer.get_experimental_options() == before
    finally:
        tf.config.optimizer.set_experimental_options({"dependency_optimization": None})
