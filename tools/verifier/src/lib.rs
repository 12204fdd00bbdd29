//! The program inside `verify.html`. It imports nothing from the page, so it can reach neither the network nor a file.
//!
//! The page asks for [`room`] and fills it, for a request and then for each file that the request names. It then calls [`check`], and reads
//! the [`answer`]. Both are JSON.

mod answer;
mod goal;
mod keys;

use std::cell::RefCell;

thread_local! {
    static BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Makes the next buffer, of so many `bytes`, and returns its address.
#[expect(unsafe_code, reason = "the page calls it by name")]
#[unsafe(no_mangle)]
pub extern "C" fn room(bytes: usize) -> *mut u8 {
    BUFFERS.with_borrow_mut(|buffers| buffers.push_mut(vec![0; bytes]).as_mut_ptr())
}

/// Replaces the buffers with the answer to them, and returns its length.
#[expect(unsafe_code, reason = "the page calls it by name")]
#[unsafe(no_mangle)]
pub extern "C" fn check() -> usize {
    BUFFERS.with_borrow_mut(|buffers| {
        let answer = buffers.split_first().map(|(request, files)| answer::to(request, files));
        *buffers = vec![serde_json::to_vec(&answer).unwrap_or_default()];
        buffers[0].len()
    })
}

/// The address of that answer.
#[expect(unsafe_code, reason = "the page calls it by name")]
#[unsafe(no_mangle)]
pub extern "C" fn answer() -> *const u8 {
    BUFFERS.with_borrow(|buffers| buffers.first().map_or(std::ptr::null(), Vec::as_ptr))
}
