//! Draws a measurement's timeline as SVG: one row for each kind of client, one bar a second.

use std::fmt::Write;

use super::report::Report;

const LEFT: f64 = 200.0;
const WIDTH: f64 = 560.0;
const BAR: f64 = 36.0;

pub fn draw(report: &Report) -> String {
    let mut svg = String::from(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 780 200\" width=\"780\" \
         font-family=\"sans-serif\" font-size=\"13\">\n\
         <title>Requests in each second. Those that failed are red.</title>\n\
         <rect width=\"780\" height=\"200\" fill=\"white\"/>\n",
    );
    let seconds = u32::try_from(report.timeline.len().max(1)).unwrap_or(u32::MAX);
    let step = WIDTH / f64::from(seconds);
    let width = (step * 0.9).max(1.0);
    // Writing to a string cannot fail.
    for (row, (name, whole)) in (0_u8..).zip(report.whole.rows()) {
        let base = 52.0 * f64::from(row + 1);
        let (failed, total) = (whole.failed, whole.total);
        let _ = writeln!(
            svg,
            "<text x=\"12\" y=\"{}\" font-weight=\"bold\">{name}</text>\
             <text x=\"12\" y=\"{base}\">{failed} of {total} failed</text>\
             <path d=\"M{LEFT} {base}h{WIDTH}\" stroke=\"#999\"/>",
            base - 18.0
        );
        let seconds = report.timeline.iter();
        let tallies = seconds.map(|second| second.rows()[usize::from(row)].1);
        let most = f64::from(tallies.clone().map(|tally| tally.total).max().unwrap_or(1));
        for (second, tally) in (0_u32..).zip(tallies) {
            let x = LEFT + step * f64::from(second);
            for (count, colour) in [(tally.total, "#9db8d2"), (tally.failed, "#d62728")] {
                // One failure in thousands must still show.
                let height = (BAR * f64::from(count) / most).max(3.0);
                if count > 0 {
                    let y = base - height;
                    let _ = writeln!(
                        svg,
                        "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" fill=\"{colour}\"/>"
                    );
                }
            }
        }
    }
    let spacings = [1, 2, 5, 10, 30, 60, 300, 600, 3600];
    let spacing = spacings
        .into_iter()
        .find(|spacing| seconds / spacing <= 8)
        .unwrap_or(14_400);
    for second in (0..=seconds / spacing).map(|tick| tick * spacing) {
        let x = LEFT + step * f64::from(second);
        let _ = writeln!(
            svg,
            "<text x=\"{x:.1}\" y=\"182\" text-anchor=\"middle\">{second} s</text>"
        );
    }
    svg + "</svg>\n"
}
