//! Cut, oversized and garbled input.

use bytes::Bytes;
use futures::StreamExt;
use futures::executor::block_on;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::api::error::ApiError;
use crate::api::frames::{LARGEST_OBJECT, ListPart, Reader};
use crate::api::wire::{self, MAGIC, Resource};
use crate::model::{ConfigMap, Lease, Node, Pod};

fn field(number: u8, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number.into(), &body.to_vec(), &mut bytes);
    bytes
}

fn reader(bytes: &[u8], chunk: usize) -> Reader {
    let chunks: Vec<_> = bytes.chunks(chunk).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    Reader::new(futures::stream::iter(chunks).boxed())
}

fn watch_of(frames: &[Vec<u8>]) -> Vec<u8> {
    frames.iter().flat_map(|frame| [&(frame.len() as u32).to_be_bytes()[..], frame].concat()).collect()
}

fn list_of(items: &[Vec<u8>]) -> Vec<u8> {
    let list: Vec<u8> = items.iter().flat_map(|item| field(2, item)).collect();
    [MAGIC, &field(1, &field(2, b"NodeList")), &field(2, &list)].concat()
}

fn read_watch(mut reader: Reader) -> (Vec<Vec<u8>>, Option<ApiError>) {
    let mut frames = Vec::new();
    loop {
        match block_on(reader.watch_frame()) {
            Ok(Some(frame)) => frames.push(frame.to_vec()),
            end => return (frames, end.err()),
        }
    }
}

/// Items are pushed as they come, so those before an error can be seen.
fn read_list_into(reader: Reader, items: &mut Vec<Vec<u8>>) -> Result<(), ApiError> {
    let mut list = block_on(reader.list())?;
    while let Some(part) = block_on(list.next())? {
        if let ListPart::Item(item) = part {
            items.push(item.to_vec());
        }
    }
    Ok(())
}

fn read_list(reader: Reader) -> Result<Vec<Vec<u8>>, ApiError> {
    let mut items = Vec::new();
    read_list_into(reader, &mut items).map(|()| items)
}

/// Any read past `head` gives an error of its own.
fn only_head(head: Vec<u8>) -> Reader {
    let chunks = [Ok(head.into()), Err(ApiError::Transport("the body was read".into()))];
    Reader::new(futures::stream::iter(chunks).boxed())
}

/// Returns how many bytes at the start are as they were.
fn garble(bytes: &mut [u8], flips: &[(Index, u8)]) -> usize {
    for (at, byte) in flips {
        *at.get_mut(bytes) = *byte;
    }
    flips.iter().map(|(at, _)| at.index(bytes.len())).min().unwrap_or(bytes.len())
}

fn flips() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec(any::<(Index, u8)>(), 1..5)
}

fn node() -> Vec<u8> {
    let metadata = [
        field(1, b"worker"),
        field(5, b"uid"),
        field(6, b"42"),
        field(11, &[field(1, b"a"), field(2, b"\xff")].concat()),
    ]
    .concat();
    let ready =
        [field(1, b"Ready"), field(2, b"True"), field(3, &[8, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f])]
            .concat();
    [
        field(1, &metadata),
        field(2, &field(5, &field(1, b"key"))),
        field(3, &field(4, &ready)),
        field(15, b"from the future"),
    ]
    .concat()
}

fn decode_as_everything(raw: &[u8]) -> Option<Node> {
    let raw = Bytes::copy_from_slice(raw);
    let _ = (
        Lease::decode(raw.clone()),
        Pod::decode(raw.clone()),
        ConfigMap::decode(raw.clone()),
        wire::identify(raw.clone()),
    );
    let _ = ApiError::from_body(500, None, &[MAGIC, &raw].concat().into());
    Node::decode(raw).ok()
}

fn objects() -> impl Strategy<Value = Vec<Vec<u8>>> {
    vec(vec(any::<u8>(), 0..200), 0..6)
}

proptest! {
    #[test]
    fn chunk_boundaries_change_nothing(objects in objects(), chunk in 1usize..300) {
        let (frames, error) = read_watch(reader(&watch_of(&objects), chunk));
        assert!(frames == objects && error.is_none());
        assert_eq!(read_list(reader(&list_of(&objects), chunk)).unwrap(), objects);
    }

    #[test]
    fn a_cut_watch_gives_only_whole_frames(objects in objects(), cut: Index, chunk in 1usize..300) {
        let stream = watch_of(&objects);
        let stream = &stream[..cut.index(stream.len() + 1)];
        let (frames, error) = read_watch(reader(stream, chunk));
        assert_eq!(frames, objects[..frames.len()]);
        assert_eq!(error.is_none(), watch_of(&frames) == stream);
    }

    #[test]
    fn a_cut_list_is_never_taken_for_a_shorter_one(objects in objects(), cut: Index, chunk in 1usize..300) {
        let body = list_of(&objects);
        assert!(read_list(reader(&body[..cut.index(body.len())], chunk)).is_err());
    }

    #[test]
    fn an_oversized_length_is_refused_before_its_body_is_read(length in LARGEST_OBJECT as u32 + 1..u32::MAX) {
        let refusal = format!("unreadable reply: an object of {length} bytes is over the limit of 16 MiB");
        // Four bytes of text are taken for the start of a proxy's page, and not for a length.
        prop_assume!(!length.to_be_bytes().iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()));
        assert_eq!(read_watch(only_head(length.to_be_bytes().to_vec())).1.unwrap().to_string(), refusal);
        let mut head = [MAGIC, &[0x12, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01, 0x12]].concat();
        prost::encoding::encode_varint(length.into(), &mut head);
        assert_eq!(read_list(only_head(head)).unwrap_err().to_string(), refusal);
    }

    #[test]
    fn a_garbled_watch_gives_its_frames_as_framed_and_the_earlier_ones_intact(objects in objects(), flips in flips()) {
        prop_assume!(!objects.is_empty());
        let mut stream = watch_of(&objects);
        let untouched = garble(&mut stream, &flips);
        let (frames, error) = read_watch(reader(&stream, 7));
        assert!(stream.starts_with(&watch_of(&frames)));
        assert_eq!(error.is_none(), watch_of(&frames) == stream);
        let intact = (1..=objects.len()).take_while(|count| watch_of(&objects[..*count]).len() <= untouched).count();
        assert!(frames.starts_with(&objects[..intact]));
    }

    #[test]
    fn a_garbled_list_gives_runs_of_its_bytes_and_the_earlier_items_intact(objects in objects(), flips in flips()) {
        let mut body = list_of(&objects);
        let untouched = garble(&mut body, &flips);
        let mut items = Vec::new();
        let _ = read_list_into(reader(&body, 7), &mut items);
        let mut rest = &body[..];
        for item in &items {
            // A key and a length, of at least a byte each, come before each item.
            let start = (2..=rest.len()).find(|start| rest[*start..].starts_with(item)).unwrap();
            rest = &rest[start + item.len()..];
        }
        let end_of = |count: usize| body.len() - objects[count..].iter().map(|it| field(2, it).len()).sum::<usize>();
        let intact = (1..=objects.len()).take_while(|count| end_of(*count) <= untouched).count();
        assert!(items.starts_with(&objects[..intact]));
    }

    #[test]
    fn a_garbled_or_cut_object_is_refused_or_has_a_name(flips in vec(any::<(Index, u8)>(), 0..5), cut: Index) {
        let mut bytes = node();
        garble(&mut bytes, &flips);
        for bytes in [&bytes[..], &bytes[..cut.index(bytes.len())]] {
            assert!(decode_as_everything(bytes).is_none_or(|node| !node.name.is_empty()));
        }
    }
}

#[test]
fn odd_text_odd_times_and_unknown_fields_do_not_spoil_an_object() {
    let node = decode_as_everything(&node()).unwrap();
    assert_eq!((node.labels.get("a"), node.is_ready(), node.ready.unwrap().heartbeat), (Some("\u{fffd}"), true, None));
}

#[test]
fn an_object_with_a_broken_status_is_still_identified() {
    let broken = Bytes::from([node(), vec![0x1a, 0x7f]].concat());
    assert!(Node::decode(broken.clone()).is_err());
    assert_eq!(wire::identify(broken), wire::Identity { name: Some("worker".into()), version: Some(42) });
}

#[test]
fn a_proxys_page_or_a_json_status_gives_a_readable_error() {
    let page =
        "<html>\r\n<head><title>502 Bad Gateway</title></head><body><h1>upstream \x1b[31mdown</h1></body></html>";
    let status = r#"{"kind":"Status","code":410,"reason":"Expired","message":"too old"}"#;
    assert_eq!(
        ApiError::from_body(502, None, &page.into()).to_string(),
        "502 Bad Gateway upstream \\u{1b}[31mdown (HTTP 502)"
    );
    assert_eq!(ApiError::from_body(503, None, &Bytes::new()).to_string(), "Service Unavailable (HTTP 503)");
    for (body, words) in [(page, "502 Bad Gateway upstream"), (status, "too old (HTTP 410)")] {
        assert!(read_list(reader(body.as_bytes(), 5)).unwrap_err().to_string().starts_with(words));
        assert!(read_watch(reader(body.as_bytes(), 5)).1.unwrap().to_string().starts_with(words));
    }
}

#[test]
fn only_the_api_servers_own_404_means_that_an_object_is_gone() {
    assert!(ApiError::from_body(404, None, &r#"{"kind":"Status","reason":"NotFound"}"#.into()).is_not_found());
    assert!(!ApiError::from_body(404, None, &"<h1>Not Found</h1>".into()).is_not_found());
}
