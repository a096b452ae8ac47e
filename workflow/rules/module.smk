if plan.in_module:

    # The plan hashes the models, so it has to wait for those that the outer workflow builds.
    checkpoint await_models:
        input:
            plan.get_source_files,
        output:
            touch(plan.models_built_marker),
        localrule: True


def wait_for_models(input_function):
    """Return `input_function`, deferred until an outer workflow has built the models."""

    def get_inputs(wildcards):
        if plan.in_module:
            checkpoints.await_models.get()
        plan.models_exist = True
        return input_function(wildcards)

    return get_inputs
