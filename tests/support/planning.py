"""What a stack or a program registers, with no engine: the cheap way to test a component."""

from gpufleet.spec.parse import parse
from gpufleet.stack import Stack
from gpufleet.survey import assume
from gpufleet_policies import planning

STACK = Stack("gpufleet", "test")


def plan(fleet, survey=None, *, stack=STACK, outputs=None):
    """`fleet` is the value of `gpufleet:fleet`. Without a survey, facts are assumed as `gpufleet check` does."""
    spec = parse(fleet).require()
    return planning.plan_fleet(spec, stack, survey or assume(spec, stack), outputs)


def plan_program(program, *, stack=STACK, outputs=None):
    return planning.plan_program(program, stack, outputs)


def of_type(resources, type_ending):
    """`type_ending` is a whole token or its last part, such as `ClusterNetwork`."""
    return [resource for resource in resources if f":{resource.type}".endswith(f":{type_ending}")]


def only(resources, type_ending, name_part=""):
    found = [resource for resource in of_type(resources, type_ending) if name_part in resource.name]
    assert len(found) == 1, f"{len(found)} of {type_ending} {name_part} in {[(r.type, r.name) for r in resources]}"
    return found[0]
