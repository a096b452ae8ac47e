rule compare:
    input:
        shard=ancient(plan.get_specification),
        dumps=plan.get_dump_list,
        goldens=ancient(plan.get_goldens),
    output:
        verdicts="{run}/verdicts/{target}/{shard}.msgpack",
    log:
        "{run}/logs/compare-{target}-{shard}.log",
    conda:
        plan.get_conda_file
    threads: 1
    resources:
        **plan.get_resources(on_target=False),
    params:
        python=plan.python,
    shell:
        "{params.python:q} -P -m goldrun.jobs compare {input.shard:q} {output:q} &> {log:q}"


# Writes results/explain/TARGET/MODEL/.
rule explain:
    input:
        plan=plan.get_specification,
        verdicts=plan.get_all_comparisons,
    output:
        "{run}/explained/{target}/{shard}.done",
    log:
        "{run}/logs/explain-{target}-{shard}.log",
    conda:
        plan.get_conda_file
    threads: plan.get_thread_count
    resources:
        **plan.get_resources(),
    params:
        python=plan.python,
    shell:
        "{params.python:q} -P -m goldrun.jobs explain {input.plan:q} {output:q} &> {log:q}"
