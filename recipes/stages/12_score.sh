announce "score, judge and compare"

while [ -n "$judge_model" ] && load_next_experiment; do
    step "$exp/judge" --labels data/test.tsv --file "$judged_hypotheses" ${baseline_hypotheses:+"$baseline_hypotheses"} \
        "${llm_step[@]}" --outputs judge.json judge.tsv \
        -- slt judge --hyp "$judged_hypotheses" --ref data/test.tsv --lang "$lang" \
        ${baseline_hypotheses:+--baseline "$baseline_hypotheses"} "${judge_flags[@]}" \
        --output "$exp/judge" --llm-model "$judge_model" "${llm_client_flags[@]}"
done
if_running echo
if_running run_command slt report --workdir . --reuse
