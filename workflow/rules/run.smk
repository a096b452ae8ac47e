# Runs a shard's stored inputs on a target. Its output lists the dumps that it wrote to
# results/dumps/TARGET/MODEL/CASE.h5, with their hashes.
rule run:
    input:
        shard=ancient(plan.get_specification),
        models=ancient(plan.get_models),
        inputs=ancient(plan.get_stored_inputs),
        single_dumps=plan.get_dumps_before_check,
    output:
        dumps="{run}/dump-lists/{target}/{shard}.json",
    log:
        "{run}/logs/run-{target}-{shard}.log",
    conda:
        plan.get_conda_file
    threads: plan.get_thread_count
    resources:
        **plan.get_resources(),
    params:
        python=plan.python,
    shell:
        "{params.python:q} -P -m goldrun.jobs run {input.shard:q} {output:q} &> {log:q}"


# Writes a single dump that is requested by its path.
rule dump:
    input:
        shard=ancient(wait_for_models(plan.get_specification)),
        model=ancient(wait_for_models(plan.get_models)),
        input=ancient(wait_for_models(plan.get_stored_inputs)),
        check=wait_for_models(plan.get_check_before_dump),
    output:
        "{results}/dumps/{target}/{model}/{case}.h5",
    log:
        "{results}/.goldrun/logs/dump/{target}/{model}/{case}.log",
    conda:
        plan.get_conda_file
    threads: plan.get_thread_count
    resources:
        **plan.get_resources(),
    params:
        python=plan.python,
    shell:
        "{params.python:q} -P -m goldrun.jobs dump {input.shard:q} 2>&1 | tee {log:q}"
