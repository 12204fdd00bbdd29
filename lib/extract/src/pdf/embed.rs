//! Putting the glyphs that were used into the PDF.

use std::collections::BTreeMap;

use pdf_writer::{
    Finish, Name, Pdf, Rect, Ref, Str,
    types::{CidFontType, FontFlags, SystemInfo, UnicodeCmap},
};
use subsetter::GlyphRemapper;

use super::fonts::{Face, Glyph};

const IDENTITY: SystemInfo<'static> = SystemInfo { registry: Str(b"Adobe"), ordering: Str(b"Identity"), supplement: 0 };

/// The glyphs of one face that a document has.
pub(super) struct Subset {
    numbers: GlyphRemapper,
    /// By a glyph's number in the subset, the text that it first stood for.
    texts: BTreeMap<u16, String>,
}

impl Subset {
    pub fn new() -> Self {
        Self { numbers: GlyphRemapper::new(), texts: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// How a page names `glyph`.
    pub fn code(&mut self, glyph: &Glyph<'_>) -> [u8; 2] {
        let number = self.numbers.remap(glyph.id);
        self.texts.entry(number).or_insert_with(|| glyph.text.to_owned());
        number.to_be_bytes()
    }

    /// Writes it as the object `font`, with further objects from `next` on. `advance` gives a glyph's width.
    pub fn embed(&self, pdf: &mut Pdf, font: Ref, next: &mut Ref, face: &Face, advance: impl Fn(u16) -> i32) {
        let [glyphs, descriptor, texts, file] = [(); 4].map(|()| next.bump());
        // Six capitals and a plus mark a subset.
        let name = format!("SUBSET+{}", face.name);
        let name = Name(name.as_bytes());
        pdf.type0_font(font)
            .base_font(name)
            .encoding_predefined(Name(b"Identity-H"))
            .descendant_font(glyphs)
            .to_unicode(texts);

        let mut described = pdf.cid_font(glyphs);
        described.subtype(CidFontType::Type2).base_font(name).system_info(IDENTITY).font_descriptor(descriptor);
        described.cid_to_gid_map_predefined(Name(b"Identity"));
        described.widths().consecutive(0, self.numbers.remapped_gids().map(|id| advance(id) as f32));
        described.finish();

        // Readers take from these only how tall a selection is.
        let mut metrics = pdf.font_descriptor(descriptor);
        metrics.name(name).flags(FontFlags::SYMBOLIC).bbox(Rect::new(-1100.0, -500.0, 2000.0, 1300.0));
        metrics.italic_angle(0.0).ascent(900.0).descent(-250.0).cap_height(730.0).stem_v(90.0).font_file2(file);
        metrics.finish();

        let mut map = UnicodeCmap::new(Name(b"Custom"), IDENTITY);
        self.texts.iter().for_each(|(number, text)| map.pair_with_multiple(*number, text.chars()));
        pdf.cmap(texts, &map.finish());
        let data = subsetter::subset(face.data, 0, &self.numbers).expect("the fonts are built in");
        pdf.stream(file, &data).pair(Name(b"Length1"), data.len() as i32);
    }
}
