//! The table, as Markdown, and the plot, as SVG.

use crate::contest::Figures;
use crate::{Contender, Options};

/// Its text, and the number to compare if it is complete.
type Cell = (String, Option<f64>);

fn figure(value: f64, unit: &str) -> Cell {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|limit| value < **limit).count();
    (format!("{value:.decimals$} {unit}"), Some(value))
}

fn words(text: impl ToString) -> Cell {
    (text.to_string(), None)
}

fn last(late: &[f64], wanted: usize, options: &Options) -> Cell {
    match late.last() {
        Some(last) if late.len() == wanted => figure(*last, "s"),
        _ => words(format!("{} done in {} s", late.len(), options.patience)),
    }
}

fn median(late: &[f64], wanted: usize, options: &Options) -> Cell {
    if late.len() == wanted { figure(late[wanted / 2], "s") } else { last(late, wanted, options) }
}

fn row(title: &str, results: &[Figures], cell: impl Fn(&Figures) -> Cell) -> String {
    let value = |ours: bool| {
        results
            .iter()
            .filter(|it| if ours { it.contender == Contender::Nodepulse } else { !it.contender.is_ours() })
            .filter_map(|it| cell(it).1)
            .min_by(f64::total_cmp)
    };
    let ratio = match (value(true), value(false)) {
        (Some(..0.0), _) => String::new(),
        (Some(ours), Some(best)) if ours * 2.0 < best => format!("1/{:.1}", best / ours),
        (Some(ours), Some(best)) => format!("{:.2}", ours / best),
        _ => String::new(),
    };
    format!("| {title} | {} | {ratio} |\n", results.iter().map(|it| cell(it).0).collect::<Vec<_>>().join(" | "))
}

pub fn table(options: &Options, results: &[Figures]) -> String {
    let (nodes, pods) = (results[0].zone.nodes, results[0].zone.pods);
    let endpoints = nodes * options.pods.div_ceil(3) as usize;
    let names: Vec<String> = results.iter().map(|it| format!("{:?}", it.contender).to_lowercase()).collect();
    let mut table = format!(
        "| {} nodes, {} pods | {} | ratio to the better |\n",
        options.nodes,
        options.nodes * options.pods,
        names.join(" | ")
    );
    table += &format!("|---|{}---|\n", "---|".repeat(results.len()));
    let rows = [
        row("Memory", results, |it| figure(it.memory, "MiB")),
        row("Peak memory", results, |it| {
            figure(it.peak_memory, if it.relisted { "MiB, with a relist" } else { "MiB" })
        }),
        row("Start-up CPU", results, |it| figure(it.start_cpu, "s")),
        row("Steady CPU", results, |it| figure(it.steady_millicores, "millicores")),
        row("The machine's soft interrupts meanwhile", results, |it| {
            words(format!("{:.0} millicores", it.kernel_millicores))
        }),
        row("CPU with 50 pod changes a second", results, |it| match it.churn_rate {
            48.0.. => figure(it.churn_millicores, "millicores"),
            rate => words(format!("{:.0} millicores, but at {rate:.0} a second", it.churn_millicores)),
        }),
        row("A lone verdict, median time past the deadline", results, |it| {
            median(&it.lone.verdicts_late, it.lone.nodes, options)
        }),
        row(&format!("Lost zone: latest of {nodes} verdicts"), results, |it| {
            last(&it.zone.verdicts_late, nodes, options)
        }),
        row(&format!("Lost zone: latest of {pods} pods"), results, |it| last(&it.zone.marks_late, pods, options)),
        row(&format!("Lost zone: latest of {endpoints} pods behind Services"), results, |it| {
            last(&it.zone.endpoints_late, endpoints, options)
        }),
        row("Lost zone: a tenth of the verdicts; all, from the first last heartbeat", results, |it| {
            words(
                [nodes / 10, nodes]
                    .map(|count| {
                        it.zone.verdicts_at.get(count - 1).map_or("not reached".into(), |at| figure(*at, "s").0)
                    })
                    .join("; "),
            )
        }),
        row("CPU in the lost zone", results, |it| figure(it.zone_cpu, "s")),
        row("Requests a minute when healthy", results, |it| words(it.requests_a_minute.round())),
        row("Requests in the lost zone", results, |it| {
            words(format!("{}{}", it.zone.requests, if it.zone.marks_at.len() < pods { ", unfinished" } else { "" }))
        }),
        row("False verdicts", results, |it| words(it.false_verdicts)),
        row("Lost its lock", results, |it| words(if it.lost_lock { "yes" } else { "no" })),
        row("Renewals over 5 s late: during start-up; after it", results, |it| {
            words(it.late_renewals.map(|count| count.to_string()).join("; "))
        }),
    ];
    table.extend(rows);
    if let Some(([status, explain, page, what_if], history)) =
        results.iter().find_map(|it| Some((it.readers?, it.history)))
    {
        table += &format!(
            "\nThe what-if for the zone takes {what_if:.2} s. With the zone lost, `status` takes {status:.2} s, \
             `explain` {explain:.2} s and the page {page:.3} s, and the history holds {history} KiB.\n"
        );
    }
    for it in results.iter().filter(|it| it.late_renewals != [0, 0]) {
        table +=
            &format!("\nThe simulator fell behind in the turn of {:?}: the machine was saturated.\n", it.contender);
    }
    table
}

pub fn plot(options: &Options, results: &[Figures]) -> String {
    let pods = results[0].zone.pods;
    let longest =
        results.iter().filter_map(|it| it.zone.marks_at.last()).fold(1.0, |longest: f64, at| longest.max(*at));
    let step = (longest / 60.0).ceil() * 10.0;
    let (x, y) =
        (|seconds: f64| 70.0 + seconds / longest * 560.0, |count: usize| 310.0 - count as f64 / pods as f64 * 260.0);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 360' font-family='sans-serif' font-size='13'>\n\
         <rect width='720' height='360' fill='#fff'/>\n\
         <text x='70' y='24' font-weight='bold'>Pods marked not ready after a zone is lost, in a cluster of {} nodes</text>\n\
         <text x='350' y='350' text-anchor='middle'>seconds since the zone's heartbeats stopped</text>\n",
        options.nodes
    );
    for count in (0..=4).map(|quarter| pods * quarter / 4) {
        svg += &format!(
            "<path d='M70 {0:.0}H630' stroke='#ddd'/><text x='62' y='{0:.0}' dy='4' text-anchor='end'>{count}</text>\n",
            y(count)
        );
    }
    for seconds in (0..).map(|tick| f64::from(tick) * step).take_while(|seconds| *seconds <= longest) {
        svg += &format!("<text x='{:.0}' y='329' text-anchor='middle'>{seconds}</text>\n", x(seconds));
    }
    for Figures { contender, zone, .. } in results.iter().filter(|it| !it.zone.marks_at.is_empty()) {
        let (colour, dashes, anchor) = match contender {
            Contender::Stock => ("#666", "2 4", "start"),
            Contender::Tuned => ("#b35900", "8 4", "start"),
            Contender::Unwitnessed => ("#0b62a4", "8 4", "start"),
            Contender::Nodepulse => ("#0b62a4", "none", "end"),
        };
        let (marks, name) = (&zone.marks_at, format!("{contender:?}").to_lowercase());
        let sampled = (0..marks.len()).step_by(marks.len() / 80 + 1).chain([marks.len() - 1]);
        let points: Vec<String> = sampled.map(|at| format!("{:.1},{:.1}", x(marks[at]), y(at + 1))).collect();
        svg += &format!(
            "<polyline points='{}' fill='none' stroke='{colour}' stroke-width='2.5' stroke-dasharray='{dashes}'/>\n",
            points.join(" ")
        );
        svg += &format!(
            "<text x='{:.0}' y='{:.0}' fill='{colour}' text-anchor='{anchor}'>{name}</text>\n",
            x(marks[marks.len() - 1]),
            y(marks.len()) - 7.0
        );
    }
    svg + "</svg>\n"
}
