//! Cut, oversized and garbled input.

use bytes::Bytes;
use futures::StreamExt;
use futures::executor::block_on;
use proptest::collection::vec;
use proptest::prelude::*;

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

fn read_list(reader: Reader) -> Result<Vec<Vec<u8>>, ApiError> {
    let (mut list, mut items) = (block_on(reader.list())?, Vec::new());
    while let Some(part) = block_on(list.next())? {
        items.extend(if let ListPart::Item(item) = part { Some(item.to_vec()) } else { None });
    }
    Ok(items)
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
    fn a_cut_watch_gives_only_whole_frames(objects in objects(), cut: prop::sample::Index, chunk in 1usize..300) {
        let stream = watch_of(&objects);
        let stream = &stream[..cut.index(stream.len() + 1)];
        let (frames, error) = read_watch(reader(stream, chunk));
        assert_eq!(frames, objects[..frames.len()]);
        assert_eq!(error.is_none(), watch_of(&frames) == stream);
    }

    #[test]
    fn a_cut_list_is_never_taken_for_a_shorter_one(objects in objects(), cut: prop::sample::Index, chunk in 1usize..300) {
        let body = list_of(&objects);
        assert!(read_list(reader(&body[..cut.index(body.len())], chunk)).is_err());
    }

    #[test]
    fn an_oversized_length_is_refused_before_its_body_is_read(length in LARGEST_OBJECT as u32 + 1..u32::MAX) {
        let endless = |head: Vec<u8>| Reader::new(futures::stream::iter([Ok(head.into())]).chain(futures::stream::repeat(Ok(Bytes::from_static(b"x")))).boxed());
        assert!(read_watch(endless(length.to_be_bytes().to_vec())).1.is_some());
        let mut head = [MAGIC, &[0x12, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01, 0x12]].concat();
        prost::encoding::encode_varint(length.into(), &mut head);
        assert!(read_list(endless(head)).unwrap_err().to_string().contains("over the limit of 16 MiB"));
    }

    #[test]
    fn garbled_streams_give_no_more_than_they_held(objects in objects(), flips in vec(any::<(prop::sample::Index, u8)>(), 1..5)) {
        for mut bytes in [watch_of(&objects), list_of(&objects)].into_iter().filter(|bytes| !bytes.is_empty()) {
            flips.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            let (frames, items) = (read_watch(reader(&bytes, 7)).0, read_list(reader(&bytes, 7)).unwrap_or_default());
            assert!(frames.concat().len() <= bytes.len() && items.concat().len() <= bytes.len());
        }
    }

    #[test]
    fn a_garbled_or_cut_object_is_refused_or_has_a_name(flips in vec(any::<(prop::sample::Index, u8)>(), 0..5), cut: prop::sample::Index) {
        let mut bytes = node();
        flips.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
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
