//! The Markdown tables on standard output.

use crate::results::{COLUMNS, Outcome, three_digits};
use crate::scale::Finding;

pub fn print_group(title: &str, method: &str, outcomes: &[Outcome]) {
    println!(
        "\n## {title}\n\n{method} Ratios are lockrt's to the best other contender of each column.\n"
    );
    header(&[
        "workload",
        "processes × tasks, keys, body",
        "rate",
        "p99 wait",
        "Redis CPU",
        "target",
    ]);
    for outcome in outcomes {
        let workload = outcome.workload;
        let targets: Vec<String> = workload
            .targets
            .iter()
            .map(|&target| format!("{target}: {}", verdict(outcome.meets(target))))
            .collect();
        row([
            workload.name.to_owned(),
            workload.load.to_string(),
            ratio(outcome.rate_ratio()),
            ratio(outcome.p99_ratio()),
            ratio(outcome.cpu_ratio()),
            targets.join("; "),
        ]);
    }

    println!();
    let titles = COLUMNS.map(|column| column.title);
    header(
        &[
            &["workload", "contender"][..],
            &titles,
            &["Redis reads/section"],
        ]
        .concat(),
    );
    for outcome in outcomes {
        for (index, (contender, figures)) in outcome.rows.iter().enumerate() {
            let name = if index == 0 {
                outcome.workload.name
            } else {
                ""
            };
            let cells = [name.to_owned(), contender.to_string()].into_iter();
            let cells = cells.chain(COLUMNS.map(|column| column.text(figures)));
            row(cells.chain([three_digits(figures.redis_reads)]));
        }
    }
}

pub fn print_findings(findings: &[Finding]) {
    println!("\n## Scale\n");
    header(&["what", "measured", "target"]);
    for Finding {
        what,
        measured,
        target,
        met,
    } in findings
    {
        println!("| {what} | {measured} | {target}: {} |", verdict(*met));
    }
}

fn verdict(met: Option<bool>) -> &'static str {
    match met {
        Some(true) => "met",
        Some(false) => "**missed**",
        None => "not judged",
    }
}

fn ratio(ratio: Option<f64>) -> String {
    match ratio {
        None => String::new(),
        Some(small @ ..0.5) => format!("1/{}", three_digits(small.recip())),
        Some(ratio) => format!("{}×", three_digits(ratio)),
    }
}

fn header(titles: &[&str]) {
    println!(
        "| {} |\n|{}",
        titles.join(" | "),
        " --- |".repeat(titles.len())
    );
}

fn row(cells: impl IntoIterator<Item = String>) {
    println!("| {} |", Vec::from_iter(cells).join(" | "));
}
