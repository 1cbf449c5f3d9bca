//! Ranking by several objectives at once. Scores are higher-is-better throughout.

/// The indices, rising, of the rows that no other row beats in one objective while matching it in the rest.
/// A row with a score that is not finite is never on the front.
pub fn pareto_front<S: AsRef<[f64]>>(scores: &[S]) -> Vec<usize> {
    let mut front = peel(scores, &mut descending(scores));
    front.sort_unstable();
    front
}

/// The indices of at most `count` finite rows, best first: by front, and within one the least crowded first.
pub(super) fn leaders(scores: &[&[f64]], count: usize) -> Vec<usize> {
    if scores.first().is_some_and(|row| row.len() == 1) {
        let mut order: Vec<usize> = (0..scores.len()).filter(|&index| scores[index][0].is_finite()).collect();
        let better = |a: &usize, b: &usize| scores[*b][0].total_cmp(&scores[*a][0]).then(a.cmp(b));
        if order.len() > count {
            order.select_nth_unstable_by(count, better);
            order.truncate(count);
        }
        order.sort_unstable_by(better);
        return order;
    }
    let mut rest = descending(scores);
    let mut chosen = Vec::new();
    while chosen.len() < count && !rest.is_empty() {
        chosen.extend(by_room(scores, peel(scores, &mut rest)));
    }
    chosen.truncate(count);
    chosen
}

/// The finite rows in an order in which none is dominated by a later one.
fn descending<S: AsRef<[f64]>>(scores: &[S]) -> Vec<usize> {
    let row = |index: usize| scores[index].as_ref();
    let mut order: Vec<usize> =
        (0..scores.len()).filter(|&index| row(index).iter().all(|s| s.is_finite())).collect();
    order.sort_by(|&a, &b| row(b).partial_cmp(row(a)).expect("finite scores compare"));
    order
}

/// Takes the front out of rows in [`descending`] order.
fn peel<S: AsRef<[f64]>>(scores: &[S], rest: &mut Vec<usize>) -> Vec<usize> {
    let mut front: Vec<usize> = Vec::new();
    rest.retain(|&index| {
        let row = scores[index].as_ref();
        // With two objectives, the second rises along the front, so only its last member can dominate.
        let rivals = if row.len() <= 2 { &front[front.len().saturating_sub(1)..] } else { &front[..] };
        let mut rivals = rivals.iter().map(|&rival| scores[rival].as_ref());
        let dominated = rivals.any(|rival| rival.iter().zip(row).all(|(a, b)| a >= b) && rival != row);
        if !dominated {
            front.push(index);
        }
        dominated
    });
    front
}

/// Sorts a front by falling crowding distance, so that its ends and its thin stretches come first.
fn by_room(scores: &[&[f64]], front: Vec<usize>) -> Vec<usize> {
    let objectives = scores[front[0]].iter().enumerate();
    let mut members: Vec<(f64, usize)> = front.into_iter().map(|index| (0.0, index)).collect();
    for (objective, _) in objectives {
        // Halved, so that differences cannot overflow.
        let score = |member: &(f64, usize)| scores[member.1][objective] / 2.0;
        members.sort_by(|a, b| score(a).total_cmp(&score(b)));
        let last = members.len() - 1;
        let span = (score(&members[last]) - score(&members[0])).max(f64::MIN_POSITIVE);
        for at in 1..last {
            members[at].0 += (score(&members[at + 1]) - score(&members[at - 1])) / span;
        }
        members[0].0 = f64::INFINITY;
        members[last].0 = f64::INFINITY;
    }
    members.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    members.into_iter().map(|(_, index)| index).collect()
}
