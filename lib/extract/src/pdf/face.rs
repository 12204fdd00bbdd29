//! The fonts: which glyph a character has, and how lines break.

use std::io;

use krilla::text::{Font, GlyphId, KrillaGlyph};
use skrifa::{
    FontRef, MetadataProvider,
    charmap::Charmap,
    instance::{LocationRef, Size},
    metrics::GlyphMetrics,
};

pub(super) struct Face {
    pub font: Font,
    characters: Charmap<'static>,
    metrics: GlyphMetrics<'static>,
}

/// The regular face and the bold one.
pub(super) type Faces = [Face; 2];

impl Face {
    pub fn both() -> io::Result<Faces> {
        Ok([Self::new(dejavu::sans::regular())?, Self::new(dejavu::sans::bold())?])
    }

    fn new(data: &'static [u8]) -> io::Result<Self> {
        let parsed = FontRef::new(data).map_err(io::Error::other)?;
        let font = Font::new(data.into(), 0).ok_or_else(|| io::Error::other("a font cannot be read"))?;
        Ok(Self {
            font,
            characters: parsed.charmap(),
            metrics: parsed.glyph_metrics(Size::unscaled(), LocationRef::default()),
        })
    }

    /// `text`, with its number for each character that the font lacks or that is written from right to left.
    pub fn spelled(&self, text: &str) -> String {
        let is_right_to_left =
            |c| matches!(c, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{feff}');
        let is_drawn = |c| self.characters.map(c).is_some() && !is_right_to_left(c);
        text.chars().map(|c| if is_drawn(c) { c.to_string() } else { format!("[U+{:04X}]", u32::from(c)) }).collect()
    }

    /// A character's glyph, and its width at size 1.
    fn glyph(&self, c: char) -> (u32, f32) {
        let glyph = self.characters.map(c).unwrap_or_default();
        (glyph.to_u32(), self.metrics.advance_width(glyph).unwrap_or_default() / self.font.units_per_em())
    }

    pub fn glyphs(&self, text: &str) -> Vec<KrillaGlyph> {
        let placed = |(at, c): (usize, char)| {
            let (glyph, width) = self.glyph(c);
            KrillaGlyph::new(GlyphId::new(glyph), width, 0.0, 0.0, 0.0, at..at + c.len_utf8(), None)
        };
        text.char_indices().map(placed).collect()
    }

    pub fn width(&self, text: &str, size: f32) -> f32 {
        text.chars().map(|c| self.glyph(c).1).sum::<f32>() * size
    }

    /// `text` in lines that fit `room`. They break at spaces, or inside a word that is too long for any line.
    pub fn wrap(&self, text: &str, size: f32, room: f32) -> Vec<String> {
        let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0.0);
        for word in self.spelled(text).split_inclusive(' ') {
            let width = self.width(word.trim_end(), size);
            if used + width > room && width <= room {
                used = 0.0;
                lines.push(std::mem::take(&mut line));
            }
            for c in word.chars() {
                let width = self.glyph(c).1 * size;
                if used + width > room && c != ' ' {
                    used = 0.0;
                    lines.push(std::mem::take(&mut line));
                }
                used += width;
                line.push(c);
            }
        }
        lines.push(line);
        lines
    }
}
