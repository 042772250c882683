package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

const (
	// A page aims at pageBytes, and is abandoned at twice that.
	pageBytes = 6 << 20
	// firstPage is how many objects are asked for before their size is known.
	firstPage = 8
	// maxLargePage bounds what a server builds in vain when large objects follow small ones.
	maxLargePage = 200

	// fastLink is the rate, in bytes a second, above which an API server takes
	// longer to compress a page than to send it. It is judged from linkSample bytes on.
	fastLink   = 20e6
	linkSample = 1 << 20
)

// Field numbers of Kubernetes' protobuf encoding, which never change.
const (
	envelopeRaw  = 2 // runtime.Unknown
	listMetadata = 1
	listItems    = 2

	objectMetadata = 1
	managedFields  = 17
)

var (
	protobufMagic = []byte("k8s\x00")

	errPageTooLarge = fmt.Errorf("a page has more than %d MiB", 2*pageBytes>>20)
	// These stand for a decoder's error, which may quote the data.
	errNoList   = errors.New("the answer is not a list")
	errNoObject = errors.New("an object in the list can't be decoded")
)

// List is a resource that is read without decoding it. A decoded object is several
// times larger than its bytes, and most objects need not be decoded at all.
type List struct {
	// Path is as in /apis/apps/v1/deployments.
	Path string
	// Large is for objects that often have a megabyte each, such as Secrets.
	Large bool
	// JSON asks for that. Otherwise the server chooses.
	JSON bool
}

// Encoded is one object as the server sent it. Raw is valid only during the visit.
type Encoded struct {
	Raw  []byte
	JSON bool
}

// Decode reads the object. An object in protobuf needs its generated type.
func (e Encoded) Decode(into any) error {
	message, generated := into.(interface{ Unmarshal([]byte) error })
	if e.JSON && json.Unmarshal(e.Raw, into) == nil || !e.JSON && generated && message.Unmarshal(e.Raw) == nil {
		return nil
	}
	return errNoObject
}

// WithoutManagedFields cuts the managed fields out of an object in protobuf. They are
// over half of a pod's bytes. The result is in buffer, unless it is e itself.
func (e Encoded) WithoutManagedFields(buffer *bytes.Buffer) Encoded {
	if e.JSON {
		return e
	}
	number, kind, tag := protowire.ConsumeTag(e.Raw)
	if number != objectMetadata || kind != protowire.BytesType {
		return e
	}
	metadata, size := protowire.ConsumeBytes(e.Raw[tag:])
	if size < 0 {
		return e
	}
	// Fields come in the order of their numbers, and this is the last.
	kept := 0
	for kept < len(metadata) {
		number, _, length := protowire.ConsumeField(metadata[kept:])
		if length < 0 {
			return e
		}
		if number == managedFields {
			break
		}
		kept += length
	}
	buffer.Reset()
	buffer.Write(protowire.AppendBytes(append(buffer.AvailableBuffer(), e.Raw[:tag]...), metadata[:kept]))
	buffer.Write(e.Raw[tag+size:])
	return Encoded{Raw: buffer.Bytes()}
}

// Each visits every object once, and pages as [Collect] does. It bounds the
// bytes of a page, whatever the objects' sizes and order.
func (l List) Each(ctx context.Context, client rest.Interface, visit func(Encoded) error) error {
	f := &fetcher{List: l, client: client}
	reader := &pageReader{
		list: f.fetch, lastBytes: func() int { return f.lastBytes }, timeout: pageTimeout,
		limit: firstPage, ceiling: pageSize, followsLength: !l.Large,
	}
	if l.Large {
		reader.ceiling = maxLargePage
	}
	return reader.each(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		item, ok := object.(*runtime.Unknown)
		if !ok {
			return errNoObject
		}
		return visit(Encoded{Raw: item.Raw, JSON: item.ContentType == runtime.ContentTypeJSON})
	})
}

// fetcher gets the pages of one list.
type fetcher struct {
	List
	client rest.Interface
	// bodies take turns: one is visited while the other is filled.
	bodies           [2]bytes.Buffer
	pages, lastBytes int
	// received and took measure the pages that came without compression.
	received int
	took     time.Duration
}

func (f *fetcher) fetch(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	request := f.client.Get().AbsPath(f.Path).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
	if f.JSON {
		request.SetHeader("Accept", runtime.ContentTypeJSON)
	}
	fast := f.received < linkSample || float64(f.received) >= fastLink*f.took.Seconds()
	if fast {
		request.SetHeader("Accept-Encoding", "identity")
	}
	stream, err := request.Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	body, began := &f.bodies[f.pages%2], time.Now()
	body.Reset()
	_, err = body.ReadFrom(io.LimitReader(stream, 2*pageBytes))
	if fast {
		f.received, f.took = f.received+body.Len(), f.took+time.Since(began)
	}
	if err != nil {
		return nil, err
	}
	if body.Len() == 2*pageBytes {
		return nil, errPageTooLarge
	}
	f.pages, f.lastBytes = f.pages+1, body.Len()
	if envelope, ok := bytes.CutPrefix(body.Bytes(), protobufMagic); ok {
		return splitProtobuf(envelope)
	}
	return splitJSON(body.Bytes())
}

// splitJSON is for custom resources, and for proxies that answer in JSON whatever they are asked for.
func splitJSON(body []byte) (*metav1.List, error) {
	var list struct {
		Kind     string
		Metadata *metav1.ListMeta
		Items    []json.RawMessage
	}
	if json.Unmarshal(body, &list) != nil || list.Kind == "" || list.Kind == "Status" || list.Metadata == nil {
		return nil, errNoList
	}
	page := &metav1.List{ListMeta: *list.Metadata}
	for _, raw := range list.Items {
		page.Items = append(page.Items, runtime.RawExtension{Object: &runtime.Unknown{Raw: raw, ContentType: runtime.ContentTypeJSON}})
	}
	return page, nil
}

func splitProtobuf(envelope []byte) (*metav1.List, error) {
	page, complete := &metav1.List{}, false
	err := eachField(envelope, func(number protowire.Number, list []byte) error {
		if number != envelopeRaw {
			return nil
		}
		return eachField(list, func(number protowire.Number, value []byte) error {
			switch number {
			case listMetadata:
				complete = true
				return page.ListMeta.Unmarshal(value)
			case listItems:
				page.Items = append(page.Items, runtime.RawExtension{Object: &runtime.Unknown{Raw: value}})
			}
			return nil
		})
	})
	if err != nil || !complete {
		return nil, errNoList
	}
	return page, nil
}

// eachField visits the fields of a message that are strings or messages themselves.
func eachField(message []byte, visit func(protowire.Number, []byte) error) error {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return protowire.ParseError(length)
		}
		if kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tag:])
			if err := visit(number, value); err != nil {
				return err
			}
		}
		message = message[length:]
	}
	return nil
}
