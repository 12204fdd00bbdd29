//! Drawing a report as the files that people read.

use crate::{
    document, html,
    package::{HOW_TO_CHECK, REPORT_HTML, REPORT_PDF},
    pdf,
    report::Report,
};

/// Each of those files, with its name.
pub(crate) fn draw(report: &Report) -> [(&'static str, Vec<u8>); 3] {
    let document = document::report(report);
    [
        (REPORT_PDF, pdf::draw(&document)),
        (REPORT_HTML, html::draw(&document).into_bytes()),
        (HOW_TO_CHECK, html::draw(&document::how_to_check(report)).into_bytes()),
    ]
}
