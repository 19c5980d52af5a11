use alse_sim::pipeline::{Run, Score, Shedding};

fn score(slowest: usize, shedding: Shedding) -> Score {
    let score = Run::of_three_stages(slowest, shedding, 1).score();
    println!("slowest stage {slowest}, {shedding:?}: {score:.3?}");
    score
}

#[test]
fn a_pipeline_wastes_few_tokens_whichever_stage_is_slowest() {
    for slowest in 0..3 {
        for shedding in [Shedding::ByStep, Shedding::ByEvent { lost: 0.0 }, Shedding::ByEvent { lost: 0.02 }]
        {
            let Score { wasted, finished } = score(slowest, shedding);
            assert!(wasted < 0.05 && finished > 0.9);
        }
    }
}

#[test]
fn value_blind_gates_waste_many_unless_the_first_stage_is_slowest() {
    let [first, second, third] = [0, 1, 2].map(|slowest| score(slowest, Shedding::ValueBlind).wasted);
    assert!(first < 0.05 && second > 0.05 && third > 0.3);
}

#[test]
fn a_pipeline_with_room_is_not_paced() {
    let score = Run { load: 0.8, ..Run::of_three_stages(2, Shedding::ByStep, 1) }.score();
    assert!(score.finished > 0.995, "{score:?}");
}
