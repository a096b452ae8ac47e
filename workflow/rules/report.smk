rule report:
    input:
        lambda _: plan.start_run("check"),
        plan=wait_for_models(lambda _: plan.get_plan_file("check")),
        verdicts=wait_for_models(plan.get_all_comparisons),
        explanations=wait_for_models(plan.get_all_explanations),
    output:
        [report(path, category="goldrun") for path in plan.report_files],
    log:
        f"{plan.log_directory}/report.log",
    localrule: True
    conda:
        plan.get_conda_file
    params:
        python=plan.python,
    shell:
        "{params.python:q} -P -m goldrun.jobs report {input.plan:q} &> {log:q}"


# The report cannot set the exit status itself: Snakemake deletes the outputs of a job that fails.
rule gate:
    input:
        rules.report.output,
    output:
        touch(plan.gate_output),
    log:
        f"{plan.log_directory}/gate.log",
    retries: 0
    localrule: True
    conda:
        plan.get_conda_file
    params:
        run=lambda _: plan.get_run_directory("check"),
    shell:
        "cp {params.run:q}/verdict.txt {log:q}; test $(cat {params.run:q}/status) = 0"
