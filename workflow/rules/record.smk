# Runs the reference on a shard's seeds and cases, and commits goldens/MODEL/CASE/input.h5 and
# expected.h5. A golden is never an output, since Snakemake deletes and overwrites outputs.
rule record_shard:
    input:
        shard=ancient(plan.get_specification),
        models=ancient(plan.get_models),
    output:
        golden_list="{run}/recorded/{target}/{shard}.json",
    log:
        "{run}/logs/record-{target}-{shard}.log",
    conda:
        plan.get_conda_file
    threads: plan.get_thread_count
    resources:
        **plan.get_resources(),
    params:
        python=plan.python,
    shell:
        "{params.python:q} -P -m goldrun.jobs record {input.shard:q} {output:q} &> {log:q}"


rule record:
    input:
        lambda _: plan.start_run("record"),
        plan=wait_for_models(lambda _: plan.get_plan_file("record")),
        golden_lists=wait_for_models(plan.get_all_golden_lists),
    log:
        f"{plan.log_directory}/record.log",
    retries: 0
    localrule: True
    conda:
        plan.get_conda_file
    params:
        python=plan.python,
        run=lambda _: plan.get_run_directory("record"),
    shell:
        "{params.python:q} -P -m goldrun.jobs conclude_record {input.plan:q} &> {log:q}"
        " && test $(cat {params.run:q}/status) = 0"
