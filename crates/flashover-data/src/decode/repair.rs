//! Headers that viewers and Pillow forgive, and the `image` crate does not.

use std::borrow::Cow;

use image::ImageFormat;

/// The file, with its header put right if it needs that.
pub(super) fn header(file: &[u8], format: ImageFormat) -> Cow<'_, [u8]> {
    let repaired = match format {
        ImageFormat::Bmp => bmp(file),
        ImageFormat::Gif => gif(file),
        _ => None,
    };
    repaired.map_or(file.into(), Cow::Owned)
}

fn number(file: &[u8], at: usize, len: usize) -> Option<u32> {
    let bytes = file.get(at..)?.get(..len)?.iter();
    Some(bytes.rfold(0, |number, &byte| number << 8 | u32::from(byte)))
}

fn bmp(file: &[u8]) -> Option<Vec<u8>> {
    const FILE_HEADER: u32 = 14;
    const WINDOWS_HEADER: u32 = 40;
    const OS2_HEADER: u32 = 64;
    let (mut pixels_at, header_len) = (number(file, 10, 4)?, number(file, 14, 4)?);
    let (bits, compression) = (number(file, 28, 2)?, number(file, 30, 4)?);
    let palette_at = FILE_HEADER.checked_add(header_len)?;
    // The offset of the pixels can leave out the palette before them.
    let is_offset_short = header_len >= WINDOWS_HEADER && bits <= 8 && pixels_at == palette_at;
    // OS/2 adds fields that say nothing of the pixels, but numbers its later compressions anew.
    let is_os2 = header_len == OS2_HEADER && compression <= 2;
    if !is_offset_short && !is_os2 {
        return None;
    }
    if is_offset_short {
        let colours = number(file, 46, 4).filter(|&colours| colours > 0);
        pixels_at = pixels_at.checked_add(4 * colours.unwrap_or(1 << bits).min(256))?;
    }
    let kept_len = if is_os2 { WINDOWS_HEADER } else { header_len };
    let pixels_at = pixels_at.checked_sub(header_len - kept_len)?;
    let fields = file.get(18..(FILE_HEADER + kept_len) as usize)?;
    let rest = file.get(palette_at as usize..)?;
    let [pixels_at, kept_len] = [pixels_at, kept_len].map(u32::to_le_bytes);
    Some([&file[..10], &pixels_at, &kept_len, fields, rest].concat())
}

/// Widens a canvas that the first frame does not fit on.
fn gif(file: &[u8]) -> Option<Vec<u8>> {
    let flags = *file.get(10)?;
    let palette_len = if flags & 0x80 == 0 {
        0
    } else {
        6 << (flags & 7)
    };
    let mut at = 13 + palette_len;
    // An extension is a label, and then blocks that start with their length, up to an empty one.
    while *file.get(at)? == b'!' {
        at += 2;
        while let len @ 1.. = *file.get(at)? {
            at += 1 + usize::from(len);
        }
        at += 1;
    }
    if file[at] != b',' {
        return None;
    }
    let side = |axis: usize| {
        let frame_end = number(file, at + 1 + 2 * axis, 2)? + number(file, at + 5 + 2 * axis, 2)?;
        u16::try_from(frame_end.max(number(file, 6 + 2 * axis, 2)?)).ok()
    };
    let canvas = [side(0)?, side(1)?].map(u16::to_le_bytes);
    let canvas = canvas.as_flattened();
    (canvas != &file[6..10]).then(|| [&file[..6], canvas, &file[10..]].concat())
}
