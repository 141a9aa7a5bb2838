use proptest::prelude::*;

use super::meter::Meter;
use super::*;

pub async fn metered_reply(model: &str, body: &str, adjust: impl FnOnce(&mut Gateway)) -> Metered {
    let rig = Rig::with(Limits::default(), adjust).await;
    let (mut sent, seen) = rig.open(TURN, question(model)).await;
    let kind = if body.starts_with("event") {
        "text/event-stream"
    } else {
        "application/json"
    };
    seen.reply(200, &format!("content-type: {kind}\r\n"), body)
        .await;
    assert_eq!(text(sent.response().await).await, body);
    rig.close().await
}

#[tokio::test]
async fn a_stream_passes_as_it_comes_and_is_metered() {
    let rig = Rig::with(
        Limits {
            max_turns: Some(1),
            cost_usd: Some(COST),
        },
        |_| {},
    )
    .await;
    let (_sent, response, mut seen) = rig.mid_stream().await;
    let delta = json!({"type": "content_block_delta", "delta": {"text": KEY}});
    let rest = event(delta) + &events().1;
    seen.chunk(&rest).await;
    seen.chunk("").await;
    assert_eq!(text(response).await, rest);
    let metered = rig.close().await;
    let call = ModelCall {
        id: "msg_1".into(),
        model: MODEL.into(),
        tokens: Tokens {
            input: 10_000,
            output: 2000,
            ..Tokens::default()
        },
        cost_usd: Some(COST),
        is_turn: true,
    };
    assert_eq!(metered.calls, [call]);
    assert_eq!(
        (metered.limit, metered.fault, metered.cut_short),
        (None, None, 0)
    );
}

#[tokio::test]
async fn close_events_arrive_together_although_no_more_follow() {
    let rig = Rig::with(Limits::default(), |_| {}).await;
    let (_sent, mut response, mut seen) = rig.mid_stream().await;
    let delta =
        |n: u32| event(json!({"type": "content_block_delta", "delta": {"text": n.to_string()}}));
    let deltas = Vec::from_iter((0..200).map(delta));
    for delta in &deltas {
        seen.chunk(delta).await;
    }
    let (mut arrived, mut n_frames) = (Vec::new(), 0);
    while arrived.len() < deltas.concat().len() {
        let frame = soon(response.frame()).await.unwrap().unwrap();
        arrived.extend(frame.into_data().unwrap());
        n_frames += 1;
    }
    assert_eq!(arrived, deltas.concat().as_bytes());
    assert!(n_frames < 100, "{n_frames}");
}

#[tokio::test]
async fn events_that_were_held_back_arrive_before_the_stream_breaks() {
    let rig = Rig::with(Limits::default(), |_| {}).await;
    let (_sent, mut response, mut seen) = rig.mid_stream().await;
    let delta = event(json!({"type": "content_block_delta", "delta": {"text": "last"}}));
    seen.chunk(&delta).await;
    drop(seen);
    let frame = soon(response.frame()).await.unwrap().unwrap();
    assert_eq!(frame.into_data().unwrap(), delta);
    assert!(soon(response.frame()).await.unwrap().is_err());
}

#[tokio::test]
async fn a_stream_that_fails_is_paid_for_but_is_no_turn() {
    let overloaded = format!("data: {}\n\n", errors::body(529, "Overloaded"));
    for (last, kind) in [
        (None, FaultKind::Network),
        (Some(""), FaultKind::Network),
        (Some(&overloaded), FaultKind::Overloaded),
    ] {
        let rig = Rig::new().await;
        let (_sent, response, mut seen) = rig.mid_stream().await;
        if let Some(last) = last {
            seen.chunk(last).await;
        }
        drop(seen);
        assert_eq!(soon(response.collect()).await.is_ok(), last == Some(""));
        let metered = rig.close().await;
        assert_eq!((fault_kind(&metered), metered.cut_short), (Some(kind), 1));
        assert_eq!(turns(&metered), [false]);
        assert_eq!(metered.calls[0].cost_usd, Some(0.050025));
    }
}

#[tokio::test]
async fn a_reply_is_metered_to_its_end_after_a_hang_up() {
    let rig = Rig::new().await;
    let (sent, _response, mut seen) = rig.mid_stream().await;
    sent.hang_up().await;
    seen.chunk(&events().1).await;
    assert!(soon(seen.socket.read_u8()).await.is_err());
    let metered = rig.close().await;
    assert_eq!(
        (metered.calls[0].cost_usd, metered.cut_short),
        (Some(COST), 0)
    );
}

#[tokio::test]
async fn closing_cuts_a_reply_and_counts_it_so_far() {
    let rig = Rig::new().await;
    let (_sent, _response, mut seen) = rig.mid_stream().await;
    let metered = rig.close().await;
    assert!(soon(seen.socket.read_u8()).await.is_err());
    assert_eq!(metered.calls[0].tokens.input, 10_000);
    assert_eq!(
        (turns(&metered), metered.fault, metered.cut_short),
        (vec![true], None, 1)
    );
}

#[tokio::test]
async fn usage_that_cannot_be_read_is_an_unknown_cost() {
    let with_usage =
        |usage| json!({"type": "message", "stop_reason": "end_turn", "usage": usage}).to_string();
    let mut fallback = message();
    fallback["usage"]["iterations"] = json!([{"type": "something_new"}]);
    for body in [
        with_usage(Value::Null),
        with_usage(json!({"input_tokens": 0, "output_tokens": 0})),
        with_usage(json!({"input_tokens": "5", "output_tokens": -1})),
        with_usage(json!({"input_tokens": 5})),
        fallback.to_string(),
        events().0 + &events().1.replace("output_tokens", "other"),
    ] {
        let metered = metered_reply(MODEL, &body, |_| {}).await;
        assert_eq!(metered.calls[0].cost_usd, None, "{body}");
        assert_eq!(metered.fault, None, "{body}");
    }
}

#[tokio::test]
async fn premiums_and_work_counted_apart_are_priced() {
    let mut reply = message();
    reply["usage"]["inference_geo"] = "us".into();
    reply["usage"]["iterations"] = json!([
        {"type": "message", "input_tokens": 10_000, "output_tokens": 2000},
        {"type": "compaction", "input_tokens": 100_000, "output_tokens": 0},
        {"type": "advisor_message", "model": "claude-fable-5", "input_tokens": 100_000},
    ]);
    let metered = metered_reply(MODEL, &reply.to_string(), |_| {}).await;
    let cents = |call: &ModelCall| (call.cost_usd.unwrap() * 100.0).round();
    assert_eq!(
        metered.calls.iter().map(cents).collect::<Vec<_>>(),
        [11.0, 55.0, 110.0]
    );
    assert_eq!(turns(&metered), [true, false, false]);
}

#[tokio::test]
async fn another_model_has_the_requested_ones_price_only_if_the_user_gave_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[models.alias]\ninput = 100\noutput = 0\n").unwrap();
    let prices = Arc::new(Prices::load(Some(file.path())).unwrap());
    let reply = message().to_string().replace(MODEL, "other");
    for (model, cost) in [("alias", Some(1.0)), (MODEL, None)] {
        let metered = metered_reply(model, &reply, |gateway| gateway.prices = prices.clone()).await;
        assert_eq!(metered.calls[0].cost_usd, cost);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_stream_reads_the_same_wherever_it_is_split(
        counts in prop::array::uniform6(1..1_000_000u64),
        newline in prop::sample::select(&["\n", "\r\n", "\r"][..]),
        sizes in prop::collection::vec(1..40usize, 1..20),
    ) {
        let [input, cache_read, cache_write_5m, cache_write_1h, output, web_searches] = counts;
        let start = json!({"type": "message_start", "message": {"usage": {
            "input_tokens": 1, "output_tokens": 1, "cache_read_input_tokens": cache_read,
            "cache_creation": {"ephemeral_5m_input_tokens": 1, "ephemeral_1h_input_tokens": cache_write_1h},
        }}});
        let delta = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {
            "input_tokens": input, "output_tokens": output, "cache_read_input_tokens": null,
            "cache_creation_input_tokens": cache_write_5m + cache_write_1h,
            "server_tool_use": {"web_search_requests": web_searches},
        }});
        let words = json!({"type": "content_block_delta", "delta": {"text": "é\n\ndata: 世"}});
        let stream = format!(
            "data:{start}\n\n: comment\n\n{}{}data: {{\"type\":\ndata: \"message_stop\"}}\n\n",
            event(words), event(delta),
        ).replace('\n', newline);

        let (mut splitter, mut meter) = (sse::Splitter::default(), Meter::default());
        let (mut rest, mut passed) = (stream.as_bytes(), Vec::new());
        for size in sizes.iter().cycle().take(stream.len()) {
            let mut chunk = rest.split_off(..rest.len().min(*size)).unwrap();
            while let Some(event) = splitter.next(&mut chunk) {
                meter.event(&sse::data(&event));
                passed.extend(event);
            }
        }
        prop_assert_eq!(passed, stream.as_bytes());
        let used = &meter.used()[0];
        prop_assert!(meter.stopped && used.readable);
        prop_assert_eq!(used.tokens, Tokens { input, cache_read, cache_write_5m, cache_write_1h, output, web_searches });
    }
}
