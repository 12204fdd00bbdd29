//! A document as one HTML file, which loads nothing and runs nothing.

use std::fmt::{Display, Formatter, Result};

use html_escape::encode_text as escaped;

use crate::document::{
    Block, Cell, Colour, Document, Part, Table, Tone,
    picture::{STRIP, Shape, WIDTH},
    reads_from_the_right,
};

const STYLE: &str = include_str!("report.css");
/// A picture can break between pages after so many strips.
const STRIPS_TOGETHER: usize = 4;

pub(crate) fn draw(document: &Document) -> String {
    Html(document).to_string()
}

struct Html<'a>(&'a Document);

fn colour(colour: Colour) -> String {
    format!("#{}", hex::encode(colour))
}

impl Display for Html<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Document { title, subtitle, running_title, parts } = self.0;
        // In a style sheet, only a character's number is sure to stay text.
        let margin: String = running_title.chars().map(|c| format!("\\{:x} ", u32::from(c))).collect();
        let (title, running_title) = (escaped(title), escaped(running_title));
        writeln!(f, "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">")?;
        writeln!(
            f,
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        )?;
        writeln!(f, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
        writeln!(f, "<title>{title}: {running_title}</title>\n<style>\n{STYLE}@page {{ size: A4; margin: 18mm 17mm;")?;
        writeln!(f, "  @bottom-left {{ content: \"{margin}\"; font: 7.5pt sans-serif; }}")?;
        writeln!(
            f,
            "  @bottom-right {{ content: \"Page \" counter(page) \" of \" counter(pages); font: 7.5pt sans-serif; }} }}"
        )?;
        writeln!(f, "</style>\n</head>\n<body>\n<p class=\"quiet running\">{running_title}</p>")?;
        writeln!(f, "<h1>{title}</h1>\n<p class=\"quiet\">{}</p>", escaped(subtitle))?;
        parts.iter().try_for_each(|one| part(f, one))?;
        writeln!(f, "</body>\n</html>")
    }
}

fn part(f: &mut Formatter<'_>, part: &Part) -> Result {
    let page = if part.starts_page { "page" } else { "" };
    match part.source {
        Some(source) => {
            writeln!(f, "<section class=\"vouched {page}\" style=\"--source: {}\">", colour(source.colour()))?;
            writeln!(f, "<p class=\"source\">{}</p>", source.label())?;
        }
        None => writeln!(f, "<section class=\"{page}\">")?,
    }
    writeln!(f, "<h2>{}</h2>", escaped(&part.title))?;
    for block in &part.blocks {
        match block {
            Block::Heading(text) => writeln!(f, "<h3>{}</h3>", escaped(text))?,
            Block::Text(text) => cell(f, text).and_then(|()| writeln!(f))?,
            Block::Alert(text) => writeln!(f, "<p class=\"alert\">{}</p>", escaped(text))?,
            Block::Table(rows) => table(f, rows)?,
            Block::Picture(strips) => strips.chunks(STRIPS_TOGETHER).try_for_each(|strips| picture(f, strips))?,
        }
    }
    writeln!(f, "</section>")
}

fn cell(f: &mut Formatter<'_>, cell: &Cell) -> Result {
    cell.lines().iter().try_for_each(|(tone, text)| {
        let class = match tone {
            Tone::Plain => "",
            Tone::Quiet => " class=\"quiet\"",
            Tone::Strong => " class=\"strong\"",
            Tone::Alarm => " class=\"alarm\"",
            Tone::Code => " class=\"code\"",
        };
        let direction = if reads_from_the_right(text) { " dir=\"rtl\"" } else { "" };
        write!(f, "<p{class}{direction}>{}</p>", escaped(text))
    })
}

fn table(f: &mut Formatter<'_>, Table { columns, rows }: &Table) -> Result {
    write!(f, "<table>\n<colgroup>")?;
    columns.iter().try_for_each(|(_, width)| write!(f, "<col style=\"width: {width}%\">"))?;
    writeln!(f, "</colgroup>")?;
    if columns.iter().any(|(heading, _)| !heading.is_empty()) {
        write!(f, "<thead><tr>")?;
        columns.iter().try_for_each(|(heading, _)| write!(f, "<th>{}</th>", escaped(heading)))?;
        writeln!(f, "</tr></thead>")?;
    }
    for row in rows {
        write!(f, "<tr{}>", if row.is_marked { " class=\"marked\"" } else { "" })?;
        row.cells
            .iter()
            .try_for_each(|text| write!(f, "<td>").and_then(|()| cell(f, text)).and_then(|()| write!(f, "</td>")))?;
        writeln!(f, "</tr>")?;
    }
    writeln!(f, "</table>")
}

fn picture(f: &mut Formatter<'_>, strips: &[Vec<Shape>]) -> Result {
    writeln!(f, "<svg viewBox=\"0 0 {WIDTH} {}\" overflow=\"visible\">", STRIP * strips.len() as f32)?;
    for (at, shapes) in strips.iter().enumerate() {
        write!(f, "<g transform=\"translate(0 {})\">", STRIP * at as f32)?;
        shapes.iter().try_for_each(|one| shape(f, one))?;
        writeln!(f, "</g>")?;
    }
    writeln!(f, "</svg>")
}

fn shape(f: &mut Formatter<'_>, shape: &Shape) -> Result {
    let stroke = |ink: Colour, width: f32| format!("stroke=\"{}\" stroke-width=\"{width}\"", colour(ink));
    match shape {
        Shape::Frame { x, y, width, height, paper, edge } => {
            let (paper, edge) = (colour(*paper), edge.map(|(ink, width)| stroke(ink, width)).unwrap_or_default());
            write!(f, "<rect x=\"{x}\" y=\"{y}\" width=\"{width:.1}\" height=\"{height}\" fill=\"{paper}\" {edge}/>")
        }
        Shape::Line { from: (x1, y1), to: (x2, y2), colour, width } => {
            write!(f, "<line x1=\"{x1}\" y1=\"{y1}\" x2=\"{x2}\" y2=\"{y2}\" {}/>", stroke(*colour, *width))
        }
        Shape::Text { x, y, size, is_bold, colour: ink, text } => {
            let (ink, weight) = (colour(*ink), if *is_bold { " font-weight=\"bold\"" } else { "" });
            write!(
                f,
                "<text x=\"{x:.1}\" y=\"{y}\" font-size=\"{size}\" fill=\"{ink}\"{weight}>{}</text>",
                escaped(text)
            )
        }
    }
}
