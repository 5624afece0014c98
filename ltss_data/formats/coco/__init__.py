"""COCO JSON: instances, stuff, panoptic and LVIS files, and the exports of CVAT, Label Studio and Roboflow."""
