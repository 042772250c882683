package inventory

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// Field numbers of Kubernetes' protobuf encoding, which never change.
const (
	envelopeRaw  = 2 // runtime.Unknown
	listMetadata = 1
	listItems    = 2
)

var protobufMagic = []byte("k8s\x00")

// fastLink is the rate, in bytes a second, above which an API server takes
// longer to compress a page than to send it.
const fastLink = 20e6

// podLister lists pods without decoding them. Pods are most of a cluster's
// bytes; this way the next page is on its way while the last is decoded, and only
// one pod at a time is in memory in its decoded form, which is several times larger.
type podLister struct {
	client rest.Interface
	// received and took measure the pages that came without compression.
	received int
	took     time.Duration
}

// list returns a page whose items are pods in protobuf. It is not for concurrent use.
func (l *podLister) list(ctx context.Context, options metav1.ListOptions) (*metav1.List, error) {
	request := l.client.Get().Resource("pods").VersionedParams(&options, scheme.ParameterCodec)
	fast := float64(l.received) >= fastLink*l.took.Seconds()
	if fast {
		request.SetHeader("Accept-Encoding", "identity")
	}
	began := time.Now()
	result := request.Do(ctx)
	body, _ := result.Raw() // Error has the same error, with the server's reason
	if fast {
		l.received, l.took = l.received+len(body), l.took+time.Since(began)
	}
	if err := result.Error(); err != nil {
		return nil, err
	}
	if envelope, ok := bytes.CutPrefix(body, protobufMagic); ok {
		return splitList(envelope)
	}
	return convertList(body)
}

func splitList(envelope []byte) (*metav1.List, error) {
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
	if err == nil && !complete {
		err = errors.New("the answer is not a list")
	}
	return page, err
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

// convertList is for proxies that answer in JSON whatever they are asked for.
func convertList(body []byte) (*metav1.List, error) {
	var pods corev1.PodList
	if err := json.Unmarshal(body, &pods); err != nil || pods.Kind != "PodList" {
		return nil, errors.New("the answer is not a list of pods")
	}
	page := &metav1.List{ListMeta: pods.ListMeta}
	for i := range pods.Items {
		raw, err := pods.Items[i].Marshal()
		if err != nil {
			return nil, err
		}
		page.Items = append(page.Items, runtime.RawExtension{Object: &runtime.Unknown{Raw: raw}})
	}
	return page, nil
}
